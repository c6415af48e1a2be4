//! Why a placeholder gave no value. Whether that is an error depends on where it stands.

use super::placeholder::Placeholder;
use super::quote;
use super::site::{Flaw, Site};
use crate::error::{Code, Error};

pub enum Cause<'a> {
    Missing(Vec<&'a str>),
    /// A default or a label with such a placeholder stays as written.
    Unresolvable(Error),
    /// A value of the wrong type, or a limit: an error even inside a default.
    Fatal(Error),
}

impl From<Error> for Cause<'_> {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub struct Fault<'a> {
    pub cause: Cause<'a>,
    pub placeholder: &'a Placeholder,
    pub site: &'a Site,
}

impl From<Fault<'_>> for Flaw {
    fn from(fault: Fault<'_>) -> Self {
        let error = match fault.cause {
            Cause::Unresolvable(error) | Cause::Fatal(error) => error,
            Cause::Missing(names) => {
                let plural = if names.len() == 1 { "" } else { "s" };
                let mut message = format!("missing value{plural} {}", quote::list(names.clone()));
                if fault.placeholder.form.bare_name() != names.first().copied() {
                    message += &format!(" (in `{}`)", quote::excerpt(&fault.placeholder.written));
                }
                Error::new(Code::MissingValue, message)
            }
        };
        fault.placeholder.blame(error, fault.site)
    }
}
