//! The first pass, which evaluates only `when` and `repeat`.
//!
//! It finds the types in force, since a type holds even before the node that states it, and it
//! refuses an oversized plan before any of that is built. Other errors are the planner's to report.

use std::collections::HashSet;
use std::ptr;

use super::bounds::Size;
use super::evaluate::{Evaluator, Inputs};
use super::frame::{Frame, Repetition};
use super::node::{Body, Node};
use super::site::Flaw;
use super::types::Types;
use crate::error::Code;

struct Survey<'a> {
    evaluator: Evaluator<'a>,
    types: Types<'a>,
    declared: HashSet<*const Node>,
    size: Size,
}

pub fn survey<'a>(root: &'a Node, inputs: Inputs<'a>) -> Result<Types<'a>, Flaw> {
    let mut survey = Survey {
        evaluator: Evaluator::new(inputs, None),
        types: Types::default(),
        declared: HashSet::new(),
        size: Size::default(),
    };
    survey.node(Frame::new(root, None))?;
    Ok(survey.types)
}

fn unless_over_limit<T>(outcome: Result<T, Flaw>, assumed: T) -> Result<T, Flaw> {
    outcome.or_else(|flaw| if flaw.code() == Code::LimitExceeded { Err(flaw) } else { Ok(assumed) })
}

impl<'a> Survey<'a> {
    fn node(&mut self, frame: Frame<'a, '_>) -> Result<(), Flaw> {
        if self.skips(frame)? {
            return Ok(());
        }
        self.declare(frame.node);
        let repeat = self.evaluator.count(&frame.node.settings.flags.repeat, frame);
        match unless_over_limit(repeat, Ok(None))? {
            Ok(Some(count)) => self.copies(frame, count),
            _ => self.body(frame),
        }
    }

    fn skips(&mut self, frame: Frame<'a, '_>) -> Result<bool, Flaw> {
        let skips = !unless_over_limit(self.evaluator.runs(frame), true)?;
        self.grow(frame.node, Size::OTHER_NODE, skips.into())?;
        Ok(skips)
    }

    fn copies(&mut self, frame: Frame<'a, '_>, count: u64) -> Result<(), Flaw> {
        self.grow(frame.node, Size::OTHER_NODE, 1)?;
        for index in 0..count {
            let (copy, before) = (Repetition::new(index, count), self.size);
            if !self.skips(frame.in_copy(&copy))? {
                self.body(frame.in_copy(&copy))?;
            }
            if !copy.was_consulted() {
                return self.grow(frame.node, self.size.since(before), count - 1 - index);
            }
        }
        Ok(())
    }

    fn body(&mut self, frame: Frame<'a, '_>) -> Result<(), Flaw> {
        let is_command = matches!(frame.node.body, Body::Command(_));
        self.grow(frame.node, if is_command { Size::COMMAND } else { Size::OTHER_NODE }, 1)?;
        for child in frame.node.children() {
            self.node(Frame::new(child, Some(&frame)))?;
        }
        Ok(())
    }

    fn grow(&mut self, node: &Node, by: Size, times: u64) -> Result<(), Flaw> {
        self.size.grow(by, times).map_err(|error| node.site.flaw(error))
    }

    fn declare(&mut self, node: &'a Node) {
        if !self.declared.insert(ptr::from_ref(node)) {
            return;
        }
        for arg in node.settings.declared_args() {
            if let Some(kind) = &arg.kind {
                self.types.declare(&arg.name, arg.site.file(), kind);
            }
        }
        for written in node.texts() {
            for mention in written.text.placeholders().flat_map(|it| it.form.mentions()) {
                if let Some(kind) = mention.kind {
                    self.types.declare(mention.name, written.site.file(), kind);
                }
            }
        }
    }
}
