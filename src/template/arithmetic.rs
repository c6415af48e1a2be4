//! Integer arithmetic. Expressions are kept in postfix order, so that nothing here recurses.

use super::quote;
use crate::error::{Code, Error, Result};

pub struct Expression(Vec<Term>);

enum Term {
    Number(i64),
    Name(String),
    Operator(char),
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidTemplate, message)
}

fn precedence(operator: char) -> u8 {
    match operator {
        '*' | '/' | '%' => 2,
        '+' | '-' => 1,
        _ => 0,
    }
}

fn is_operand_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn operand(token: &str) -> Result<Term> {
    if !token.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(Term::Name(token.into()));
    }
    let unfit = |_| invalid(format!("`{}` is not a 64-bit integer", quote::clip(token)));
    token.parse().map(Term::Number).map_err(unfit)
}

/// Moves out the waiting operators that bind at least as tightly as `floor`.
fn flush(waiting: &mut Vec<char>, floor: u8, terms: &mut Vec<Term>) {
    while let Some(operator) = waiting.pop_if(|operator| precedence(*operator) >= floor) {
        terms.push(Term::Operator(operator));
    }
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut terms, mut waiting) = (Vec::new(), Vec::new());
        let mut wants_operand = true;
        let mut rest = text.trim_start();
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            match (wants_operand, next) {
                (true, '(') => waiting.push(next),
                (true, _) if is_operand_char(next) => {
                    length = rest.find(|c| !is_operand_char(c)).unwrap_or(rest.len());
                    terms.push(operand(&rest[..length])?);
                    wants_operand = false;
                }
                (false, ')') => {
                    flush(&mut waiting, 1, &mut terms);
                    waiting.pop().ok_or_else(|| invalid("a `)` has no `(`"))?;
                }
                (false, _) if precedence(next) > 0 => {
                    flush(&mut waiting, precedence(next), &mut terms);
                    waiting.push(next);
                    wants_operand = true;
                }
                _ => return Err(invalid(format!("read as arithmetic, `{next}` is out of place"))),
            }
            rest = rest[length..].trim_start();
        }
        flush(&mut waiting, 1, &mut terms);
        match (wants_operand, waiting.is_empty()) {
            (true, _) => Err(invalid("read as arithmetic, it lacks its last operand")),
            (false, false) => Err(invalid("a `(` is not closed")),
            (false, true) => Ok(Self(terms)),
        }
    }

    pub fn steps(&self) -> usize {
        self.0.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|term| match term {
            Term::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn has_number(&self) -> bool {
        self.0.iter().any(|term| matches!(term, Term::Number(_)))
    }

    /// `operands` has a value for each of [`Self::names`], in order.
    pub fn evaluate(&self, operands: Vec<i64>) -> Result<i64> {
        let mut operands = operands.into_iter();
        let mut stack = Vec::new();
        let pop = |stack: &mut Vec<i64>| stack.pop().expect("parsing balanced the expression");
        for term in &self.0 {
            let result = match *term {
                Term::Number(number) => number,
                Term::Name(_) => operands.next().expect("an operand for each name"),
                Term::Operator(operator) => {
                    let right = pop(&mut stack);
                    apply(pop(&mut stack), operator, right)?
                }
            };
            stack.push(result);
        }
        Ok(pop(&mut stack))
    }
}

fn apply(left: i64, operator: char, right: i64) -> Result<i64> {
    let result = match operator {
        '+' => left.checked_add(right),
        '-' => left.checked_sub(right),
        '*' => left.checked_mul(right),
        _ if right == 0 => return Err(invalid("division by zero")),
        '/' => left.checked_div(right),
        _ => left.checked_rem(right),
    };
    result.ok_or_else(|| invalid("the result overflows a 64-bit integer"))
}
