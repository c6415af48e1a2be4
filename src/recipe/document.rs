//! A recipe's text: turns it into JSON, and a place in that JSON back into a line and a column.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::markdown;
use crate::error::{Code, Error, Result};
use crate::template::site::{Mark, Origin};
use crate::template::words;

const INLINE: &str = "<template>";

pub struct Document {
    name: String,
    folder: Option<Value>,
    /// Without its BOM.
    text: String,
    anchors: Vec<Anchor>,
}

/// Where the value at `path` is written. If that is JSON, deeper places are found by parsing it.
pub struct Anchor {
    pub path: Vec<String>,
    pub span: Range<usize>,
}

/// A recipe as JSON.
pub struct Parsed {
    pub value: Value,
    pub anchors: Vec<Anchor>,
}

pub struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

/// Where `part`, a slice of `text`, lies in it.
pub fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Parses `json`, a slice of `text`.
pub fn parse_json(text: &str, json: &str) -> Result<Value, SyntaxError> {
    serde_json::from_str(json).map_err(|cause| {
        let lines_before = json.split_inclusive('\n').take(cause.line().saturating_sub(1));
        let offset = lines_before.map(str::len).sum::<usize>() + cause.column().saturating_sub(1);
        let described = cause.to_string();
        let reason = described.rsplit_once(" at line ").map_or(&*described, |(reason, _)| reason);
        SyntaxError {
            offset: span_in(text, json).start + offset,
            message: format!("invalid JSON: {reason}"),
        }
    })
}

fn json_recipe(text: &str) -> Result<Parsed, SyntaxError> {
    let anchor = Anchor { path: Vec::new(), span: span_in(text, text.trim()) };
    Ok(Parsed { value: parse_json(text, text)?, anchors: vec![anchor] })
}

fn inline_recipe(text: &str) -> Result<Parsed, SyntaxError> {
    let template = match json_recipe(text) {
        Ok(recipe) if recipe.value.is_object() => return Ok(recipe),
        Ok(Parsed { value: list @ Value::Array(_), .. }) => list,
        Err(error) if is_meant_as_json(text.trim()) => return Err(error),
        _ => text.into(),
    };
    let anchor = Anchor { path: vec!["template".into()], span: span_in(text, text.trim()) };
    Ok(Parsed { value: json!({ "template": template }), anchors: vec![anchor] })
}

/// Tells broken JSON from commands such as `{prog=echo} hi` and `[ "$a" = b ]`.
fn is_meant_as_json(text: &str) -> bool {
    if text.starts_with('{') {
        let opens_with_placeholder =
            words::split(text).first().is_some_and(|word| word.text.opens_well());
        return text.starts_with("{\"") || !opens_with_placeholder;
    }
    let Some(items) = text.strip_prefix('[') else { return false };
    let is_test_command = items.starts_with(char::is_whitespace)
        && items.strip_suffix(']').is_some_and(|rest| rest.ends_with(char::is_whitespace))
        && !["\",", "},", "\":"].iter().any(|json| items.contains(json));
    !is_test_command
}

impl Document {
    pub fn file(path: &Path, text: &str) -> Result<(Self, Value)> {
        let is_markdown = path.extension().is_some_and(|extension| extension == "md");
        let parse = if is_markdown { markdown::parse } else { json_recipe };
        let folder = path.parent().filter(|folder| folder.is_absolute());
        Self::new(path.display().to_string(), folder, text, parse, Code::InvalidRecipe)
    }

    pub fn inline(text: &str, cwd: &Path) -> Result<(Self, Value)> {
        Self::new(INLINE.into(), Some(cwd), text, inline_recipe, Code::InvalidTemplate)
    }

    fn new(
        name: String,
        folder: Option<&Path>,
        text: &str,
        parse: fn(&str) -> Result<Parsed, SyntaxError>,
        refusal: Code,
    ) -> Result<(Self, Value)> {
        let text = text.strip_prefix('\u{FEFF}').unwrap_or(text).to_owned();
        let folder = folder.map(|folder| folder.to_string_lossy().into());
        let document = Self { name, folder, text, anchors: Vec::new() };
        match parse(&document.text) {
            Ok(Parsed { value, anchors }) => Ok((Self { anchors, ..document }, value)),
            Err(error) => {
                Err(Error::new(refusal, error.message).within(document.position(error.offset)))
            }
        }
    }

    fn position(&self, offset: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{}:{line}:{column}", self.name)
    }

    /// The text of the value at `path`, or of the nearest one around it.
    fn written_at(&self, path: &[&str]) -> &str {
        let leads_there =
            |anchor: &&Anchor| path.get(..anchor.path.len()).is_some_and(|it| it == anchor.path);
        let Some(anchor) = self.anchors.iter().filter(leads_there).max_by_key(|it| it.path.len())
        else {
            return &self.text;
        };
        let mut written = &self.text[anchor.span.clone()];
        for key in &path[anchor.path.len()..] {
            let Some(inner) = member(written, key) else { break };
            written = inner;
        }
        written
    }
}

fn member<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    let raw = if json.starts_with('[') {
        *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(key.parse::<usize>().ok()?)?
    } else {
        serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.remove(key)?
    };
    Some(raw.get())
}

impl Origin for Document {
    fn folder(&self) -> Option<&Value> {
        self.folder.as_ref()
    }

    fn locate(&self, path: &[&str], mark: &Mark) -> String {
        let written = self.written_at(path);
        let start = span_in(&self.text, written).start;
        let offset = match (mark, path.last()) {
            (Mark::Key, Some(key)) => {
                let key = self.text[..start].rfind(key);
                key.map(|at| at - usize::from(self.text[..at].ends_with('"')))
            }
            (Mark::Text(part), _) => {
                let escaped = Value::from(part.as_str()).to_string();
                let found =
                    written.find(part).or_else(|| written.find(&escaped[1..escaped.len() - 1]));
                found.map(|at| start + at)
            }
            _ => None,
        };
        self.position(offset.unwrap_or(start))
    }
}
