//! Retrying an ended run: which of its steps still stand under a plan that was resolved anew.
//!
//! A step is reused when it succeeded, is unchanged, and everything ordered before it was reused.
//! Nodes of the two plans are matched by position.

use std::sync::Arc;

use super::event::{Carried, History, Launch, Reason, Retry, Status};
use super::ledger::StepStatus;
use super::state::Run;
use super::summary::Summary;
use super::{Naming, check_id_is_free, rows};
use crate::core::record::{Instance, Seq};
use crate::core::views::Cold;
use crate::error::{Code, Error, Result};
use crate::template::plan::{Body, Node, NodeId, Plan, ROOT};

struct Comparison<'a> {
    old: &'a Run,
    new: &'a Plan,
    /// Indexed by new node: those that must run again whatever they did before.
    forced: &'a [bool],
    attempts: Vec<(NodeId, u32)>,
    carried: Vec<(NodeId, Carried)>,
}

/// A node of the new plan, and its match in the old.
#[derive(Clone, Copy)]
struct Pair {
    new: NodeId,
    old: NodeId,
    /// When the groups around the old node last started. What it did before then, it did on input
    /// that has since been replaced.
    not_before: Seq,
}

impl Run {
    /// The retry of this run, if it has ended. `forced` marks the nodes of the new plan that must
    /// run again, and may be empty.
    pub fn plan_retry(&self, request: Instance, launch: Launch, forced: &[bool]) -> Option<Retry> {
        let (last_end, ending) = self.ended.as_ref()?;
        let mut comparison = Comparison {
            old: self,
            new: &launch.plan,
            forced,
            attempts: Vec::new(),
            carried: Vec::new(),
        };
        comparison.compare(Pair { new: ROOT, old: ROOT, not_before: 0 }, true);
        let Comparison { attempts, carried, .. } = comparison;
        let history = History {
            request,
            retries: self.header.history.map_or(0, |history| history.retries) + 1,
            spawned: self.header.spawned(),
            last_start: self.header.started.seq,
            last_end: *last_end,
            last_status: ending.status,
        };
        Some(Retry {
            launch: Arc::new(launch),
            history,
            last_attempt: self.last_attempt,
            attempts,
            carried,
        })
    }
}

impl Comparison<'_> {
    /// Returns whether the node is reused whole, so that what follows it gets the same input.
    fn compare(&mut self, pair: Pair, has_same_input: bool) -> bool {
        let (new, old) = (self.new.node(pair.new), self.old.plan().node(pair.old));
        if std::mem::discriminant(&new.body) != std::mem::discriminant(&old.body) {
            return false;
        }
        let step = self.old.ledger.step(pair.old);
        self.attempts.extend((step.attempts > 0).then_some((pair.new, step.attempts)));
        let may_reuse = has_same_input && self.forced.get(pair.new as usize) != Some(&true);
        let first_within = self.carried.len();
        let is_reused = match new.body {
            Body::Skipped => has_same_input,
            Body::Command(_) => {
                may_reuse && self.judges_alike(new, old) && self.carry_success(pair)
            }
            Body::Sequence(_) | Body::Parallel { .. } => self.compare_group(pair, may_reuse),
        };

        if is_reused && new.argv().is_none() && new.delay_ms().is_some() {
            self.carried.push((pair.new, Carried::Undelayed));
        }
        if !is_reused && new.recover().is_some() {
            // Recovering undoes the work within, so none of that stands.
            let within = self.carried.split_off(first_within);
            self.carried
                .extend(within.into_iter().filter(|(_, it)| matches!(it, Carried::Failure(_))));
            self.carry_failure(pair);
        }
        is_reused
    }

    fn compare_group(&mut self, pair: Pair, may_reuse: bool) -> bool {
        let (new, old) = (self.new.node(pair.new), self.old.plan().node(pair.old));
        let step = self.old.ledger.step(pair.old);
        let is_alike = self.judges_alike(new, old);
        // Its steps succeeded and it failed. Given the same output, it would only fail again.
        let rejected_its_steps = self.old.ledger.failed().contains(&pair.old)
            && matches!(step.status, StepStatus::Failed(failure) if failure.reason != Reason::Timeout);
        let may_reuse = may_reuse && !(rejected_its_steps && is_alike);

        let is_sequence = matches!(new.body, Body::Sequence(_));
        let mut all_reused = may_reuse;
        for (&new, &old) in new.children().iter().zip(old.children()) {
            let child = Pair { new, old, not_before: pair.not_before.max(step.since) };
            all_reused &= self.compare(child, if is_sequence { all_reused } else { may_reuse });
        }
        all_reused && is_alike && !matches!(step.status, StepStatus::Failed(_))
    }

    /// Whether the two nodes, given the same from within, would give the same output.
    fn judges_alike(&self, new: &Node, old: &Node) -> bool {
        let has_same_body = match (&new.body, &old.body) {
            (
                Body::Parallel { min_successful: a, .. },
                Body::Parallel { min_successful: b, .. },
            ) => {
                let new_labels = new.children().iter().map(|&branch| self.new.node(branch).label());
                a == b
                    && new_labels.eq(old
                        .children()
                        .iter()
                        .map(|&branch| self.old.plan().node(branch).label()))
            }
            _ => new.argv() == old.argv() && new.children().len() == old.children().len(),
        };
        has_same_body
            && new.output() == old.output()
            && new.requires_evidence() == old.requires_evidence()
    }

    fn carry_success(&mut self, pair: Pair) -> bool {
        let step = self.old.ledger.step(pair.old);
        let success = match self.old.carried.get(&pair.old) {
            // The last round ended before it came to reuse this.
            Some(&Carried::Success(success)) => Some(success),
            _ => step.success().filter(|_| step.since > pair.not_before),
        };
        self.carried.extend(success.map(|success| (pair.new, Carried::Success(success))));
        success.is_some()
    }

    fn carry_failure(&mut self, pair: Pair) {
        let step = self.old.ledger.step(pair.old);
        let stdout = match self.old.carried.get(&pair.old) {
            Some(&Carried::Failure(stdout)) => Some(stdout),
            _ => (step.since > 0 && step.status != StepStatus::Done).then_some(step.stdout),
        };
        self.carried.extend(stdout.map(|stdout| (pair.new, Carried::Failure(stdout))));
    }
}

/// Returns false if this very request has been carried out already.
pub fn check(run: &Summary, request: Instance, reruns_a_step: bool) -> Result<bool> {
    if run.header.history.is_some_and(|history| history.request == request) {
        return Ok(false);
    }
    let id = &run.header.id;
    let refusal =
        |message: String, hint: String| Err(Error::new(Code::NotRetryable, message).hint(hint));
    match run.status() {
        Status::Running => Err(still_running(id)),
        _ if run.archive.is_some() => {
            refusal(format!("run `{id}` is archived"), "spawn it anew".into())
        }
        Status::Done if !reruns_a_step => refusal(
            format!("run `{id}` is done, so there is nothing to retry"),
            format!("to run part of it again: actorctl retry {id} --from STEP"),
        ),
        _ => Ok(true),
    }
}

pub fn still_running(id: &str) -> Error {
    Error::new(Code::RunsLive, format!("run `{id}` is still running"))
        .hint(format!("wait for it, or end it first: actorctl kill {id}"))
}

/// Checks that the run is still as it was when the retry was planned.
pub(super) fn admit(cold: &dyn Cold, instance: Instance, retry: &Retry) -> Result<bool> {
    let run = rows::find(cold, &retry.launch.owner, &instance.to_string())?;
    if !check(&run, retry.history.request, true)? {
        return Ok(false);
    }
    if run.last_seq != retry.history.last_end.seq {
        let message = format!("run `{}` has just been retried by someone else", run.header.id);
        return Err(
            Error::new(Code::NotRetryable, message).hint("see how that went, then retry again")
        );
    }
    check_id_is_free(cold, &retry.launch, Naming::Chosen).map(|()| true)
}
