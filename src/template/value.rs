//! What a JSON value means in a template: its text, its truth and its number.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use serde_json::Value;

/// A value that is cheap to pass around, however large it is.
#[derive(Clone)]
pub enum Datum<'a> {
    Borrowed(&'a Value),
    Computed(Rc<Value>),
}

impl Datum<'_> {
    pub fn computed(value: impl Into<Value>) -> Self {
        Self::Computed(Rc::new(value.into()))
    }

    pub fn item(&self, index: usize) -> Option<Self> {
        match self {
            Self::Borrowed(array) => array.get(index).map(Self::Borrowed),
            Self::Computed(array) => array.get(index).cloned().map(Self::computed),
        }
    }
}

impl Deref for Datum<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        match self {
            Self::Borrowed(value) => value,
            Self::Computed(value) => value,
        }
    }
}

pub fn print(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !is_one_of(text, &["", "0", "false", "no"]),
        Value::Array(_) | Value::Object(_) => true,
    }
}

/// Compares without regard to case or surrounding space.
pub fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_integer(text: &str) -> bool {
    is_digits(text.strip_prefix('-').unwrap_or(text))
}

pub fn is_decimal(text: &str) -> bool {
    match text.split_once('.') {
        Some((whole, fraction)) => {
            (matches!(whole, "" | "-") || is_integer(whole)) && is_digits(fraction)
        }
        None => is_integer(text),
    }
}

pub fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) if is_integer(text.trim()) => text.trim().parse().ok(),
        other => other.as_i64(),
    }
}
