//! Where something was written. Lines and columns are worked out only when a message needs them.

use std::iter::successors;
use std::sync::Arc;

use serde_json::Value;

use super::quote;
use crate::error::{Code, Error};

/// The file, or other text, that a template came from.
pub trait Origin: Send + Sync {
    /// The value of `{recipe_dir}`.
    fn folder(&self) -> Option<&Value>;

    /// `file:line:column` of the value that these keys and list indices lead to.
    fn locate(&self, path: &[&str], mark: &Mark) -> String;
}

/// The part of a value that a message is about.
#[derive(Clone)]
pub enum Mark {
    Value,
    Key,
    Text(String),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId(usize);

#[derive(Clone)]
pub struct Site {
    origin: Arc<dyn Origin>,
    last: Option<Arc<Step>>,
}

struct Step {
    key: String,
    previous: Option<Arc<Step>>,
}

impl Site {
    pub fn root(origin: Arc<dyn Origin>) -> Self {
        Self { origin, last: None }
    }

    pub fn child(&self, key: impl ToString) -> Self {
        let step = Step { key: key.to_string(), previous: self.last.clone() };
        Self { origin: self.origin.clone(), last: Some(Arc::new(step)) }
    }

    pub fn key(&self) -> &str {
        self.last.as_ref().map_or("", |step| &step.key)
    }

    pub fn file(&self) -> FileId {
        FileId(Arc::as_ptr(&self.origin).addr())
    }

    pub fn folder(&self) -> Option<&Value> {
        self.origin.folder()
    }

    pub fn flaw(&self, error: Error) -> Flaw {
        Flaw(Box::new(Placed { site: self.clone(), mark: Mark::Value, error }))
    }

    pub fn invalid(&self, message: impl Into<String>) -> Flaw {
        self.flaw(Error::new(Code::InvalidTemplate, message))
    }

    pub fn expected(&self, wanted: &str, found: &Value) -> Flaw {
        let key = self.key();
        self.invalid(format!("`{key}` must be {wanted}, not {}", quote::value(key, found)))
    }
}

/// An error and its place. Converting it to an [`Error`] puts the place in front.
/// It is boxed to keep the frames of recursive walks small.
#[derive(Clone)]
pub struct Flaw(Box<Placed>);

#[derive(Clone)]
struct Placed {
    site: Site,
    mark: Mark,
    error: Error,
}

impl Flaw {
    pub fn at(mut self, mark: Mark) -> Self {
        self.0.mark = mark;
        self
    }

    pub fn hint(mut self, hint: impl Into<Option<String>>) -> Self {
        self.0.error.hint = hint.into();
        self
    }

    pub fn code(&self) -> Code {
        self.0.error.code
    }

    pub fn into_warning(self) -> String {
        match Error::from(self) {
            Error { message, hint: Some(hint), .. } => format!("{message}; {hint}"),
            Error { message, .. } => message,
        }
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        let Placed { site, mark, error } = *flaw.0;
        let steps = successors(site.last.as_deref(), |step| step.previous.as_deref());
        let mut path: Vec<_> = steps.map(|step| step.key.as_str()).collect();
        path.reverse();
        error.within(site.origin.locate(&path, &mark))
    }
}
