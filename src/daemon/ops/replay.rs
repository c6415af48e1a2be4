//! Replay: of the whole log to check it, or of one run to tell its story.

use super::events::narrate;
use super::{Call, Serve, detached};
use crate::api::admin::{Divergence, Replay, Replayed, RunState};
use crate::api::event::{Event, Narrator};
use crate::api::run::Steps;
use crate::api::status::{Brief, RunStatus};
use crate::core::record::{Seq, Stamp, Stream};
use crate::core::run::Summary;
use crate::daemon::blocking;
use crate::error::{Code, Error, Result};
use crate::store::{Snapshot, Store};

impl Serve for Replay {
    async fn serve(self, call: Call) -> Result<Replayed> {
        if self.rebuild {
            let daemon = call.daemon.clone();
            detached(async move { daemon.writer.overhaul(Store::rebuild).await }).await?;
        }
        let target = match &self.target {
            Some(name) => Some(call.find(name).await?.now()),
            None => None,
        };
        blocking(move || replay(&call, target, self.until)).await
    }
}

fn replay(call: &Call, target: Option<Summary>, until: Option<Seq>) -> Result<Replayed> {
    let snapshot = call.daemon.store.read()?;
    let stream = target.as_ref().map(|run| Stream::Run(run.header.instance));
    let last = until.unwrap_or(Seq::MAX);
    let verified = match (&stream, until) {
        (None, None) => snapshot.verify()?,
        _ => snapshot.verify_part(stream.as_ref(), last)?,
    };
    let is_sound = verified.divergence.is_none();
    let story =
        target.filter(|_| is_sound).map(|run| story(call, &snapshot, &run, last)).transpose()?;
    let (timeline, state) = story.unzip();
    let visible = verified.live.iter().filter(|run| call.caller.may_reach(&run.header.owner));
    Ok(Replayed {
        ok: is_sound,
        events: verified.events,
        digest: verified.digest.to_string(),
        timeline,
        state,
        live_runs: until
            .filter(|_| stream.is_none())
            .map(|_| visible.map(|run| Brief::of(run, verified.at)).collect()),
        divergence: verified.divergence.map(|found| Divergence {
            seq: found.seq,
            fault: found.fault,
            repairable: found.is_repairable,
        }),
    })
}

fn story(
    call: &Call,
    snapshot: &Snapshot,
    now: &Summary,
    until: Seq,
) -> Result<(Vec<Event>, RunState)> {
    let header = &now.header;
    let then = snapshot.run_at(header.instance, until)?.ok_or_else(|| {
        let message =
            format!("run `{}` was not spawned until event {}", header.id, header.spawned().seq);
        Error::new(Code::InvalidRequest, message)
            .hint(format!("see its events: actorctl replay {}", header.id))
    })?;
    let (mut narrator, mut timeline, mut at) = (Narrator::default(), Vec::new(), Stamp::default());
    snapshot.walk(Some(&Stream::Run(header.instance)), 0..=until, |record| {
        timeline.extend(narrate(&mut narrator, snapshot, &record, &call.caller)?);
        at = record.at;
        Ok(true)
    })?;
    let summary = Summary { archive: now.archive.clone(), ..then.summary() };
    let status = RunStatus::of(
        &summary,
        &call.daemon.home,
        at,
        call.daemon.result_tail(snapshot, &summary)?,
    );
    Ok((timeline, RunState { status, steps: Steps::of(&then) }))
}
