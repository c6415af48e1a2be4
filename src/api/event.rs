//! Events as users read them: redacted, with steps named and without the bytes of any output.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::status::{Reason, Status, Survivor, timestamp};
use crate::core::record::{self, Caller, Cause, Instance, Record, Seq};
use crate::core::retention::RetentionEvent;
use crate::core::run::event::{Attempt, Carried, RunEvent, Stop, Verdict};
use crate::core::run::output::Capture;
use crate::core::run::{NamedStep, Run};
use crate::error::Result;
use crate::template::plan::Body as NodeBody;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadEvents {
    /// A run. Without it, all that the caller may see.
    pub target: Option<String>,
    /// Only events after this one.
    #[serde(default)]
    pub since: Seq,
    /// Only the last so many.
    pub last: Option<usize>,
    /// With nothing new, wait for something.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The `since` of the next page.
    pub cursor: Seq,
    /// The page is full, and more is ready.
    pub more: bool,
    /// The target has ended, and this is the last page.
    pub ended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub seq: Seq,
    pub at: String,
    pub stream: String,
    #[serde(flatten)]
    pub body: Body,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_instance_id: Option<Instance>,
    /// `runtime`, `operator` or `session:ID`.
    pub by: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type")]
pub enum Body {
    #[serde(rename = "run.spawned")]
    RunSpawned {
        title: String,
        cwd: String,
        values: Map<String, Value>,
        steps: u32,
        keeper_pid: u32,
    },
    #[serde(rename = "node.delayed")]
    NodeDelayed { step: String, delay_ms: u64 },
    #[serde(rename = "node.skipped")]
    NodeSkipped { step: String },
    #[serde(rename = "group.started")]
    GroupStarted { step: String, parallel: bool },
    /// The end of a group's attempt, or of a command that was not tried again.
    #[serde(rename = "node.ended")]
    NodeEnded {
        step: String,
        #[serde(flatten)]
        outcome: Outcome,
    },
    #[serde(rename = "step.started")]
    StepStarted { step: String, title: String, attempt: Attempt },
    #[serde(rename = "step.ended")]
    StepEnded {
        step: String,
        attempt: Attempt,
        #[serde(flatten)]
        outcome: Outcome,
        duration_ms: u64,
        stdout: Digest,
        stderr: Digest,
    },
    #[serde(rename = "run.stopping")]
    RunStopping { reason: Reason, grace_ms: u64 },
    #[serde(rename = "run.ended")]
    RunEnded {
        status: Status,
        code: Option<u8>,
        reason: Reason,
        duration_ms: u64,
        survivors: Vec<Survivor>,
    },
    #[serde(rename = "run.retried")]
    RunRetried {
        retry: u32,
        values: Map<String, Value>,
        steps: u32,
        reusable: usize,
        keeper_pid: u32,
    },
    #[serde(rename = "step.reused")]
    StepReused { step: String, title: String, attempt: Attempt },
    /// The node will recover from its failure before the retry, and then start again.
    #[serde(rename = "node.resumed")]
    NodeResumed { step: String },
    #[serde(rename = "run.archived")]
    RunArchived { run: String, folder: String },
    #[serde(rename = "runs.pruned")]
    RunsPruned { runs: Vec<Tombstone> },
}

/// All that is left of a pruned run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tombstone {
    pub run: String,
    pub run_instance_id: Instance,
    pub events: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub code: u8,
    pub reason: Reason,
    /// Another attempt follows.
    pub retry: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    pub bytes: u64,
    pub dropped_bytes: u64,
    /// Of all that was written. Null when nothing was.
    pub blake3: Option<String>,
}

/// Turns records into events. It holds the plans that name the steps of the runs that it is in the
/// middle of, so it must be given each stream's records in order, with none left out.
#[derive(Default)]
pub struct Narrator {
    runs: HashMap<Instance, Run>,
}

impl Narrator {
    /// `None` for what `viewer` may not see. `run_so_far` is asked for a run that is met midway.
    pub fn tell(
        &mut self,
        record: &Record,
        viewer: &Caller,
        run_so_far: impl FnOnce(Instance) -> Result<Run>,
    ) -> Result<Option<Event>> {
        let Some((instance, event)) = record.of_run() else { return Ok(retention(record, viewer)) };
        self.runs.extend(Run::starting(instance, record.mark(), event).map(|run| (instance, run)));
        let run = match self.runs.entry(instance) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(run_so_far(instance)?),
        };
        let told = viewer.may_reach(&run.header.owner).then(|| {
            Event::new(
                record,
                format!("run:{}", run.header.id),
                Some(instance),
                Body::of(event, record, run),
            )
        });
        if matches!(event, RunEvent::Ended(_)) {
            self.runs.remove(&instance);
        }
        Ok(told)
    }
}

fn retention(record: &Record, viewer: &Caller) -> Option<Event> {
    let record::Event::Retention(event) = &record.event else { return None };
    let (instance, body) = match event {
        RetentionEvent::Archived { run, folder } => {
            let body = Body::RunArchived { run: run.id.clone(), folder: folder.clone() };
            viewer.may_reach(&run.owner).then_some((Some(run.instance), body))?
        }
        RetentionEvent::Pruned(tombstones) => {
            let visible = tombstones.iter().filter(|it| viewer.may_reach(&it.run.owner));
            let runs: Vec<_> = visible
                .map(|it| Tombstone {
                    run: it.run.id.clone(),
                    run_instance_id: it.run.instance,
                    events: it.events,
                })
                .collect();
            (!runs.is_empty()).then_some((None, Body::RunsPruned { runs }))?
        }
    };
    Some(Event::new(record, "retention".into(), instance, body))
}

impl Event {
    fn new(record: &Record, stream: String, run_instance_id: Option<Instance>, body: Body) -> Self {
        let by = match &record.cause {
            Cause::Runtime => "runtime".into(),
            Cause::Caller(Caller::Operator) => "operator".into(),
            Cause::Caller(Caller::Session(id)) => format!("session:{id}"),
        };
        Self { seq: record.seq, at: timestamp(record.at), stream, body, run_instance_id, by }
    }
}

impl Body {
    fn of(event: &RunEvent, record: &Record, run: &Run) -> Self {
        let body_of = |node| &run.plan().node(node).body;
        match *event {
            RunEvent::Spawned(ref launch) => Self::RunSpawned {
                title: run.header.title.clone(),
                cwd: launch.cwd.lossy().into(),
                values: serde_json::from_str(&run.header.values).unwrap_or_default(),
                steps: run.ledger.progress().total,
                keeper_pid: launch.keeper.pid,
            },
            RunEvent::Delayed { node, until_steady_ms, .. } => Self::NodeDelayed {
                step: run.step_id(node),
                delay_ms: until_steady_ms.saturating_sub(record.at.steady_ms),
            },
            RunEvent::GroupStarted { node, .. } => Self::GroupStarted {
                step: run.step_id(node),
                parallel: matches!(body_of(node), NodeBody::Parallel { .. }),
            },
            RunEvent::StepStarted { node, attempt, .. } => {
                let NamedStep { id, title } = run.name(node);
                Self::StepStarted { step: id, title, attempt }
            }
            RunEvent::StepEnded { node, attempt, ref report, ref verdict } => Self::StepEnded {
                step: run.step_id(node),
                attempt,
                outcome: verdict.into(),
                duration_ms: report.duration / 1000,
                stdout: (&report.stdout).into(),
                stderr: (&report.stderr).into(),
            },
            RunEvent::NodeEnded { node, ref verdict, .. } => match body_of(node) {
                NodeBody::Skipped if verdict.failure.is_none() => {
                    Self::NodeSkipped { step: run.step_id(node) }
                }
                _ => Self::NodeEnded { step: run.step_id(node), outcome: verdict.into() },
            },
            RunEvent::Retried(ref retry) => Self::RunRetried {
                retry: retry.history.retries,
                values: serde_json::from_str(&run.header.values).unwrap_or_default(),
                steps: run.ledger.progress().total,
                reusable: retry
                    .carried
                    .iter()
                    .filter(|(_, it)| matches!(it, Carried::Success(_)))
                    .count(),
                keeper_pid: retry.launch.keeper.pid,
            },
            RunEvent::StepReused { node, success, .. } => {
                let NamedStep { id, title } = run.name(node);
                Self::StepReused { step: id, title, attempt: success.attempt }
            }
            RunEvent::Resumed { node, .. } => Self::NodeResumed { step: run.step_id(node) },
            RunEvent::Stopping(stopping) => Self::RunStopping {
                reason: match stopping.why {
                    Stop::Finished => Reason::Exit,
                    Stop::TimedOut => Reason::Timeout,
                    Stop::Killed => Reason::Killed,
                    Stop::KeeperLost => Reason::Lost,
                },
                grace_ms: stopping.grace_ms,
            },
            RunEvent::Ended(ref ending) => Self::RunEnded {
                status: ending.status.into(),
                code: ending.code,
                reason: ending.reason.into(),
                duration_ms: ending.duration_ms,
                survivors: ending.survivors.iter().map(Survivor::from).collect(),
            },
        }
    }
}

impl From<&Verdict> for Outcome {
    fn from(verdict: &Verdict) -> Self {
        Self {
            code: verdict.failure.map_or(0, |failure| failure.code),
            reason: verdict.failure.map_or(Reason::Exit, |failure| failure.reason.into()),
            retry: verdict.retry,
        }
    }
}

impl From<&Capture> for Digest {
    fn from(capture: &Capture) -> Self {
        Self {
            bytes: capture.len(),
            dropped_bytes: capture.dropped(),
            blake3: (!capture.is_empty()).then(|| capture.hash().to_string()),
        }
    }
}
