//! A string with its placeholders found and parsed.

use std::ops::Range;

use super::placeholder::{Form, Placeholder};
use super::site::{Flaw, Site};

pub struct Text {
    written: String,
    placeholders: Vec<(Range<usize>, Placeholder)>,
}

/// The matches of `\{[^{}]+\}`.
pub fn braced(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut open = None;
    text.match_indices(['{', '}']).filter_map(move |(at, brace)| {
        if brace == "{" {
            open = Some(at);
            return None;
        }
        open.take().filter(|start| at > start + 1).map(|start| start..at + 1)
    })
}

impl Text {
    pub fn parse(written: &str) -> Self {
        let parse = |span: Range<usize>| {
            let after_dollar = written[..span.start].ends_with('$');
            (span.clone(), Placeholder::parse(&written[span], after_dollar))
        };
        Self { written: written.to_owned(), placeholders: braced(written).map(parse).collect() }
    }

    pub fn written(&self) -> &str {
        &self.written
    }

    pub fn is_plain(&self) -> bool {
        self.placeholders.is_empty()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.placeholders.iter().map(|(_, placeholder)| placeholder)
    }

    /// Each placeholder, with the plain text in front of it.
    pub fn pieces(&self) -> impl Iterator<Item = (&str, &Placeholder)> {
        let mut done = 0;
        self.placeholders.iter().map(move |(span, placeholder)| {
            let before = &self.written[done..span.start];
            done = span.end;
            (before, placeholder)
        })
    }

    /// The plain text after the last placeholder.
    pub fn tail(&self) -> &str {
        &self.written[self.placeholders.last().map_or(0, |(span, _)| span.end)..]
    }

    /// The placeholder that is the whole text.
    pub fn lone(&self) -> Option<&Placeholder> {
        match &self.placeholders[..] {
            [(span, placeholder)] if span.len() == self.written.len() => Some(placeholder),
            _ => None,
        }
    }

    /// Whether it starts with a well-formed placeholder.
    pub fn opens_well(&self) -> bool {
        matches!(self.pieces().next(), Some(("", first)) if !matches!(first.form, Form::Invalid(_)))
    }

    /// The first placeholder that no value could resolve.
    pub fn flaw(&self, site: &Site) -> Option<Flaw> {
        self.placeholders().find_map(|placeholder| match &placeholder.form {
            Form::Invalid(error) => Some(placeholder.blame(error.clone(), site)),
            _ => None,
        })
    }
}
