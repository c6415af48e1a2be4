//! How a message repeats what the user wrote: briefly, and never a secret.

use serde_json::Value;

use crate::error::nearest;
use crate::redact::{Redactor, is_secret_name};

const MAX_QUOTED_CHARS: usize = 60;

pub fn clip(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Clips `text`, and hides what looks like a secret in it.
pub fn excerpt(text: &str) -> String {
    clip(&Redactor::default().text(text))
}

pub const HIDDEN: &str = "the value given (not shown, since it may be a secret)";

/// The value of `name`, as JSON.
pub fn value(name: &str, value: &Value) -> String {
    if is_secret_name(name) { HIDDEN.to_owned() } else { excerpt(&value.to_string()) }
}

/// "`a`, `b`"
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", clip(name))).collect();
    names.join(", ")
}

pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(typed, known).map(|name| format!("did you mean `{name}`?"))
}
