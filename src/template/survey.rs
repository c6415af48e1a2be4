//! The first pass, which evaluates only `when` and `repeat`.
//!
//! It finds the types in force, since a type holds even before the node that states it, and it
//! refuses an oversized plan before any of that is built. Other errors are the planner's to report.

use std::collections::HashSet;
use std::ptr;

use super::bounds::Size;
use super::evaluate::{Evaluator, Inputs};
use super::field::Written;
use super::frame::{Frame, Repetition};
use super::node::Node;
use super::site::Flaw;
use super::types::Types;
use crate::error::Code;

struct Survey<'a> {
    evaluator: Evaluator<'a>,
    types: Types<'a>,
    seen: HashSet<*const ()>,
    size: Size,
}

pub fn survey<'a>(root: &'a Node, inputs: Inputs<'a>) -> Result<Types<'a>, Flaw> {
    let mut survey = Survey {
        evaluator: Evaluator::new(inputs, None),
        types: Types::default(),
        seen: HashSet::new(),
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
        let is_command = frame.node.command().is_some();
        self.grow(frame.node, if is_command { Size::COMMAND } else { Size::OTHER_NODE }, 1)?;
        for child in frame.node.children() {
            self.node(Frame::new(child, Some(&frame)))?;
        }
        Ok(())
    }

    fn grow(&mut self, node: &Node, by: Size, times: u64) -> Result<(), Flaw> {
        self.size.grow(by, times).map_err(|error| node.site.flaw(error))
    }

    /// Copies and imports share their parts, and each part is read only once.
    fn is_new<T>(&mut self, part: &'a T) -> bool {
        self.seen.insert(ptr::from_ref(part).cast())
    }

    fn declare(&mut self, node: &'a Node) {
        for layer in &node.settings.args {
            if let Ok(args) = &layer.value
                && self.is_new(args)
            {
                let typed = args.declared.iter().filter_map(|arg| Some((arg, arg.kind.as_ref()?)));
                typed.for_each(|(arg, kind)| self.types.declare(&arg.name, arg.site.file(), kind));
            }
        }
        if let Some(command) = node.command()
            && self.is_new(command)
        {
            command.texts().for_each(|written| self.declare_inline(written));
        }
        for written in node.flag_texts() {
            if self.is_new(written.text) {
                self.declare_inline(written);
            }
        }
    }

    fn declare_inline(&mut self, written: Written<'a>) {
        for mention in written.text.placeholders().flat_map(|it| it.form.mentions()) {
            if let Some(kind) = mention.kind {
                self.types.declare(mention.name, written.site.file(), kind);
            }
        }
    }
}
