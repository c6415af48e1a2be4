//! Mistakes that can be seen without values, but do not stop a recipe from loading.

use super::Values;
use crate::template::bounds::MAX_WARNINGS;
use crate::template::field::{self, AnyStated};
use crate::template::flags::Count;
use crate::template::frame::is_counter;
use crate::template::node::{Node, check_quorum};
use crate::template::quote;
use crate::template::site::{Flaw, Mark, Site};

/// What loading noticed and did not refuse.
#[derive(Default)]
pub struct Findings {
    /// The first thing that is an error unless `when` skips it.
    pub flaw: Option<Flaw>,
    /// Likely mistakes, reported with every run.
    pub cautions: Vec<Flaw>,
    /// Reported only by the checker.
    pub remarks: Vec<Flaw>,
}

impl Findings {
    pub fn note_flaw(&mut self, flaw: Option<Flaw>) {
        self.flaw = self.flaw.take().or(flaw);
    }

    pub fn note_node(&mut self, node: &Node) {
        self.note_flaw(unreachable_quorum(node));
        self.cautions.extend(condition_on_copies(node));
    }

    pub fn note_unknown_keys(&mut self, object: &Values, site: &Site, known: &[&str]) {
        for key in object.keys().filter(|key| !known.contains(&key.as_str())) {
            if self.cautions.len().min(self.remarks.len()) >= MAX_WARNINGS {
                return;
            }
            let flaw = site
                .child(key)
                .invalid(format!("unknown key `{}`", quote::clip(key)))
                .at(Mark::Key);
            match quote::did_you_mean(key, known.iter().copied()) {
                Some(hint) => self.cautions.push(flaw.hint(hint)),
                None => self.remarks.push(flaw),
            }
        }
    }
}

fn unreachable_quorum(node: &Node) -> Option<Flaw> {
    let flags = &node.settings.flags;
    let stated = flags.min_successful.as_ref()?;
    let Ok(Count::Fixed(Some(minimum))) = stated.value else { return None };
    let copies = match field::get(&flags.repeat) {
        Ok(Some(Count::Fixed(copies))) => *copies,
        _ => None,
    };
    let steps = Some(node.steps().len() as u64).filter(|&steps| steps > 0);
    let branches = copies.into_iter().chain(steps).min()?;
    check_quorum(minimum, branches).err().map(|error| stated.site.flaw(error))
}

/// Such a `when` finds no `index`, and skips every copy.
fn condition_on_copies(node: &Node) -> Option<Flaw> {
    let flags = &node.settings.flags;
    let when = flags.repeat.as_ref().and(flags.when.as_ref())?.written()?;
    let mentions = when.text.lone()?.form.mentions();
    let counter = mentions.iter().find(|it| it.needed && is_counter(it.name))?.name;
    let message = format!("`when` is tested before `repeat` sets `{counter}`");
    Some(when.site.invalid(message).hint("put it on a step inside the repeated list".to_owned()))
}
