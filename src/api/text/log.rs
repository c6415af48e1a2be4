//! Events, replays and the daemon as text.

use super::{Text, count, duration, lines, or_dash, word};
use crate::api::admin::{DaemonStatus, Replayed};
use crate::api::event::{Body, Event, EventPage, Outcome};
use crate::api::status::Reason;

impl Text for EventPage {
    fn text(&self) -> String {
        let width = self.events.last().map_or(0, |event| event.seq.to_string().len());
        lines(
            self.events
                .iter()
                .map(|event| format!("{:>width$}  {}  {}", event.seq, event.at, story(event))),
        )
    }
}

fn story(event: &Event) -> String {
    match &event.body {
        Body::RunSpawned { title, steps, .. } => {
            format!("spawned by {}, {}: {title}", event.by, count(*steps, "step"))
        }
        Body::NodeDelayed { step, delay_ms } => {
            format!("step {step} waits {}", duration(*delay_ms))
        }
        Body::NodeSkipped { step } => format!("step {step} skipped"),
        Body::GroupStarted { step, parallel: true } => format!("group {step} started in parallel"),
        Body::GroupStarted { step, parallel: false } => format!("group {step} started"),
        Body::NodeEnded { step, outcome } => format!("group {step} {}", verdict(outcome)),
        Body::StepStarted { step, title, attempt } => {
            format!("step {step} started as attempt {attempt}: {title}")
        }
        Body::StepEnded { step, outcome, duration_ms, stdout, stderr, .. } => format!(
            "step {step} {} ({}, {} of output)",
            verdict(outcome),
            duration(*duration_ms),
            count(stdout.bytes + stderr.bytes, "byte"),
        ),
        Body::RunStopping { reason: Reason::Killed, .. } => format!("kill asked by {}", event.by),
        Body::RunStopping { reason: Reason::Lost, .. } => "keeper lost; ending what it left".into(),
        Body::RunStopping { .. } => "ending the processes that are left".into(),
        Body::RunEnded { status, code, duration_ms, .. } => {
            format!("{} after {}, code {}", word(status), duration(*duration_ms), or_dash(*code))
        }
    }
}

fn verdict(outcome: &Outcome) -> String {
    let verdict = match (outcome.reason, outcome.code) {
        (Reason::Killed, _) => "killed".into(),
        (Reason::Timeout, _) => "timed out".into(),
        (_, 0) => "done".into(),
        (_, code) => format!("failed with code {code}"),
    };
    if outcome.retry { format!("{verdict}, to be tried again") } else { verdict }
}

impl Text for Replayed {
    fn text(&self) -> String {
        match &self.divergence {
            None => format!("ok: {}, digest {}\n", count(self.events, "event"), self.digest),
            Some(divergence) if divergence.repairable => {
                format!(
                    "the views differ: {}\nmend them: actorctl replay --rebuild\n",
                    divergence.fault
                )
            }
            Some(divergence) => format!("the log is damaged: {}\n", divergence.fault),
        }
    }
}

impl Text for DaemonStatus {
    fn text(&self) -> String {
        if !self.running {
            return "not running\n".into();
        }
        let live = count(self.live_runs.unwrap_or(0), "live run");
        format!(
            "running: pid {}, version {}, {live}\n",
            or_dash(self.pid),
            or_dash(self.version.as_ref())
        )
    }
}
