//! How a message repeats what the user wrote: briefly, and never a secret.

use serde_json::Value;

use crate::error::nearest;

const MAX_QUOTED_CHARS: usize = 60;

const SECRET_WORDS: [&str; 10] = [
    "token",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "credential",
    "authorization",
    "apikey",
    "_key",
    "-key",
];

/// Where the first word that suggests a secret ends.
fn secret_word_end(text: &str) -> Option<usize> {
    let text = text.to_ascii_lowercase();
    SECRET_WORDS.iter().filter_map(|word| Some(text.find(word)? + word.len())).min()
}

pub fn is_secret(name: &str) -> bool {
    secret_word_end(name).is_some()
}

pub fn clip(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Clips `text`, and also cuts it where something is assigned to a secret-looking name.
pub fn excerpt(text: &str) -> String {
    let assignment =
        secret_word_end(text).and_then(|end| Some(end + text[end..].find([':', '='])?));
    match assignment {
        Some(at) => clip(&format!("{}…", &text[..=at])),
        None => clip(text),
    }
}

pub const HIDDEN: &str = "the value given (not shown, since it may be a secret)";

/// The value of `name`, as JSON.
pub fn value(name: &str, value: &Value) -> String {
    if is_secret(name) { HIDDEN.to_owned() } else { excerpt(&value.to_string()) }
}

/// "`a`, `b`"
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", clip(name))).collect();
    names.join(", ")
}

pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(typed, known).map(|name| format!("did you mean `{name}`?"))
}
