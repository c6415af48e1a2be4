//! References to imports, such as `{alias.defaults.key}`, which are replaced when a recipe is loaded.

use serde_json::Value;

use super::files::id_of;
use super::format::is_alias;
use super::loader::{Bound, Budget, Imported};
use super::markdown::unquote;
use crate::error::{Code, Error, Result, nearest};
use crate::template::declarations::Preset;
use crate::template::quote;
use crate::template::site::{Mark, Site};
use crate::template::text::braced;
use crate::template::value::print;

pub struct References<'a> {
    pub imports: &'a Imported,
    pub budget: &'a mut Budget,
}

enum Part<'a> {
    Name,
    File,
    Default(&'a str),
    Value(&'a str),
}

enum Target {
    NotAReference,
    Missing,
    Found(Value),
}

/// Every way to read `text` as an alias and a part of it. An alias may itself contain dots.
fn readings(text: &str) -> impl Iterator<Item = (&str, Part<'_>)> {
    text.match_indices('.').filter_map(|(dot, _)| {
        let part = match &text[dot + 1..] {
            "name" => Part::Name,
            "file" => Part::File,
            rest => (rest.strip_prefix("defaults.").map(Part::Default))
                .or_else(|| rest.strip_prefix("values.").map(Part::Value))?,
        };
        Some((&text[..dot], part))
    })
}

/// Follows a dotted `key` into the value that `preset` finds for its first part.
fn dig<'a>(key: &str, preset: impl Fn(&str) -> Option<&'a Preset>) -> Option<Value> {
    if let Some(whole) = preset(key) {
        return Some(whole.value.clone());
    }
    let (first, rest) = key.split_once('.')?;
    let step = |value: &'a Value, key: &str| {
        value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?))
    };
    rest.split('.').try_fold(&preset(first)?.value, step).cloned()
}

fn part_of(bound: &Bound, part: Part) -> Option<Value> {
    let Bound { file, binding, .. } = bound;
    let path = file.path.as_deref()?;
    match part {
        Part::Name => Some(id_of(path).into()),
        Part::File => Some(path.to_string_lossy().into()),
        Part::Default(key) => dig(key, |name| {
            let bound = binding.defaults.as_ref().and_then(|it| it.value.as_ref().ok()?.get(name));
            bound.or_else(|| file.root.settings.defaults_named(name).next())
        }),
        Part::Value(key) => {
            dig(key, |name| binding.values.as_ref()?.value.as_ref().ok()?.get(name))
        }
    }
}

/// Stricter than a placeholder's truth: the texts `no` and `0` count as true here.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == 0.0 || *value == "")
}

/// Splits `x:y` at the first colon that is not inside a quoted `x`.
fn split_choice(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let quote = text.chars().next().filter(|c| matches!(c, '\'' | '"'));
    let quoted = quote.and_then(|quote| text[1..].find(quote)).map_or(0, |length| length + 2);
    let colon = quoted + text[quoted..].find(':')?;
    Some((&text[..colon], &text[colon + 1..]))
}

pub fn unknown_alias(alias: &str, imports: &Imported) -> Error {
    let hint = quote::did_you_mean(alias, imports.keys().map(String::as_str))
        .unwrap_or_else(|| "declare it under `imports`".into());
    Error::new(Code::InvalidRecipe, format!("unknown import alias `{}`", quote::clip(alias)))
        .hint(hint)
}

impl References<'_> {
    pub fn replace_in(&mut self, value: &mut Value, site: &Site) -> Result<()> {
        match value {
            Value::String(text) => *value = self.replace(text, site)?,
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.replace_in(item, &site.child(index))?;
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    self.replace_in(member, &site.child(key))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn replace(&mut self, text: &str, site: &Site) -> Result<Value> {
        let (mut replaced, mut done) = (String::new(), 0);
        for span in braced(text) {
            let blame = |error| site.flaw(error).at(Mark::Text(text[span.clone()].into()));
            let Some(value) = self.evaluate(&text[span.start + 1..span.end - 1]).map_err(blame)?
            else {
                continue;
            };
            self.budget.spend_on(&value).map_err(blame)?;
            if span.len() == text.len() {
                return Ok(value);
            }
            replaced.extend([&text[done..span.start], &print(&value)]);
            done = span.end;
        }
        Ok((replaced + &text[done..]).into())
    }

    /// `None` when the braces hold something else, to be read later as a placeholder.
    fn evaluate(&self, body: &str) -> Result<Option<Value>> {
        let (reference, rest) = body.split_at(body.find(['=', '?']).unwrap_or(body.len()));
        let reference = reference.trim();
        let value = match self.target(reference) {
            Target::NotAReference => return self.check_for_typo(reference).map(|()| None),
            Target::Missing => None,
            Target::Found(value) => Some(value),
        };
        let chosen = match rest.split_at_checked(1) {
            None => return value.map(Some).ok_or_else(|| missing(reference)),
            Some(("=", _)) if value.as_ref().is_some_and(|value| !value.is_null()) => {
                return Ok(value);
            }
            Some(("=", fallback)) => fallback,
            Some((_, choice)) => match split_choice(choice) {
                Some((yes, _)) if value.as_ref().is_some_and(is_set) => yes,
                Some((_, no)) => no,
                None => return Ok(None),
            },
        };
        self.operand(chosen.trim()).map(Some)
    }

    fn operand(&self, text: &str) -> Result<Value> {
        match (unquote(text), self.target(text)) {
            (Some(quoted), _) => Ok(quoted.into()),
            (None, Target::NotAReference) => Ok(text.into()),
            (None, Target::Missing) => Err(missing(text)),
            (None, Target::Found(value)) => Ok(value),
        }
    }

    fn target(&self, reference: &str) -> Target {
        let found = readings(reference)
            .find_map(|(alias, part)| Some(part_of(self.imports.get(alias)?, part)));
        found.map_or(Target::NotAReference, |value| value.map_or(Target::Missing, Target::Found))
    }

    /// `{user.name}` may be meant for another program, so it is refused only when near an alias.
    fn check_for_typo(&self, text: &str) -> Result<()> {
        match readings(text).next() {
            Some((alias, part))
                if is_alias(alias)
                    && (matches!(part, Part::Default(_) | Part::Value(_))
                        || nearest(alias, self.imports.keys().map(String::as_str)).is_some()) =>
            {
                Err(unknown_alias(alias, self.imports))
            }
            _ => Ok(()),
        }
    }
}

fn missing(reference: &str) -> Error {
    let reference = quote::clip(reference);
    Error::new(Code::InvalidRecipe, format!("the reference `{reference}` has no value"))
        .hint(format!("set it in the import, or give a fallback: {{{reference}=text}}"))
}
