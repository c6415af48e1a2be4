//! The value of each form of placeholder.

use super::{BYTES_PER_WORK_UNIT, Evaluator, Use};
use crate::error::{Code, Error};
use crate::template::arithmetic::Expression;
use crate::template::fault::Cause;
use crate::template::placeholder::Form;
use crate::template::types::Type;
use crate::template::value::{Datum, integer, is_truthy, print};

type Computed<'a, T = Datum<'a>> = Result<T, Cause<'a>>;

fn unfit(message: String) -> Error {
    Error::new(Code::InvalidValue, message)
}

impl<'a> Evaluator<'a> {
    pub(super) fn form(&mut self, form: &'a Form, at: Use<'a, '_>) -> Computed<'a> {
        match form {
            Form::Fallback { name, text } => {
                Ok(self.truthy(name, at)?.unwrap_or(Datum::Borrowed(text)))
            }
            Form::Choice { name, if_truthy, if_falsy } => {
                Ok(Datum::Borrowed(self.truthy(name, at)?.map_or(if_falsy, |_| if_truthy)))
            }
            Form::Item { name, index } => self.item(name, index, at),
            Form::Length { name } => Ok(Datum::computed(self.array(name, at)?.1)),
            Form::Named { name, kind, default, subtraction } => {
                match (self.named(name, kind.as_ref(), default.as_ref(), at)?, subtraction) {
                    (Some(value), _) => Ok(value),
                    (None, Some(expression)) => self.subtraction(name, expression, at),
                    (None, None) => Err(Cause::Missing(vec![name])),
                }
            }
            Form::Arithmetic { expression, width } => {
                Ok(Datum::computed(format!("{:0width$}", self.arithmetic(expression, at)?)))
            }
            Form::Invalid(error) => Err(Cause::Unresolvable(error.clone())),
        }
    }

    fn truthy(&mut self, name: &'a str, at: Use<'a, '_>) -> Computed<'a, Option<Datum<'a>>> {
        Ok(self.named(name, None, None, at)?.filter(|value| is_truthy(value)))
    }

    /// With its length.
    fn array(&mut self, name: &'a str, at: Use<'a, '_>) -> Computed<'a, (Datum<'a>, usize)> {
        let mut value =
            self.named(name, None, None, at)?.ok_or_else(|| Cause::Missing(vec![name]))?;
        if self.types.is_none() {
            value = self.convert(&value, &Type::Array)?.unwrap_or(value);
        }
        if let Some(length) = value.as_array().map(Vec::len) {
            return Ok((value, length));
        }
        self.spend(print(&value).len() / BYTES_PER_WORK_UNIT)?;
        let error = unfit(format!("`{name}` must be an array, not {}", self.shown(name, &value)));
        Err(Cause::Unresolvable(error.hint(format!(
            "to read text as a JSON array, declare it: \"args\": [\"{name}:array\"]"
        ))))
    }

    fn item(&mut self, name: &'a str, index: &'a Form, at: Use<'a, '_>) -> Computed<'a> {
        let ((array, length), position) = match (self.array(name, at), self.form(index, at)) {
            (Err(Cause::Missing(a)), Err(Cause::Missing(b))) => {
                return Err(Cause::Missing([a, b].concat()));
            }
            (array, position) => (array?, position?),
        };
        let item = integer(&position).and_then(|position| array.item(position.try_into().ok()?));
        item.ok_or_else(|| {
            let position = integer(&position).map_or_else(|| (*position).clone(), Into::into);
            let position = self.shown(index.bare_name().unwrap_or(""), &position);
            let message =
                format!("`{name}` has no item at index {position}: its length is {length}");
            Cause::Unresolvable(unfit(message).hint("an index is a whole number, counted from 0"))
        })
    }

    /// Of `{dry-run}`, it is `dry-run` that is missing; of `{count-1}`, `count`.
    fn subtraction(
        &mut self,
        name: &'a str,
        expression: &'a Expression,
        at: Use<'a, '_>,
    ) -> Computed<'a> {
        match self.arithmetic(expression, at) {
            Ok(number) => Ok(Datum::computed(number)),
            Err(Cause::Missing(names))
                if !expression.has_number() && names.len() == expression.names().count() =>
            {
                Err(Cause::Missing(vec![name]))
            }
            Err(Cause::Unresolvable(error)) if error.code == Code::InvalidValue => {
                Err(Cause::Missing(vec![name]))
            }
            Err(cause) => Err(cause),
        }
    }

    fn arithmetic(&mut self, expression: &'a Expression, at: Use<'a, '_>) -> Computed<'a, i64> {
        self.spend(expression.steps())?;
        let (mut operands, mut missing) = (Vec::new(), Vec::new());
        for name in expression.names() {
            let Some(value) = self.named(name, None, None, at)? else {
                missing.push(name);
                continue;
            };
            operands.push(integer(&value).ok_or_else(|| {
                let found = self.shown(name, &value);
                Cause::Unresolvable(unfit(format!(
                    "arithmetic needs an integer for `{name}`, not {found}"
                )))
            })?);
        }
        if !missing.is_empty() {
            return Err(Cause::Missing(missing));
        }
        expression.evaluate(operands).map_err(Cause::Unresolvable)
    }
}
