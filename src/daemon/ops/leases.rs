//! The home's leases, and the serving of a locker's run.

use super::events::narrate;
use super::receive::deadline;
use super::{Call, Serve};
use crate::api::event::Narrator;
use crate::api::fresh_id;
use crate::api::lease::{
    AcquireLease, Grant, Held, Leases, ListLeases, ListedLease, LockerState, ReleaseLease,
    RenewLease, ServeLocker,
};
use crate::core::lease::event::{Holder, Lease};
use crate::core::lease::locker::{STOPS, describe, describe_task};
use crate::core::lease::{self, DEFAULT_TERM_MS, LeaseAction, LeaseCommand, Proof};
use crate::core::mail::event::Mailbox;
use crate::core::mail::rows as mail;
use crate::core::record::{Caller, Instance, Seq, Stream};
use crate::core::run::rows;
use crate::core::views::Cold;
use crate::core::{Answer, Command};
use crate::daemon::blocking;
use crate::error::{Code, Error, Result};
use crate::os;

const HANDLED_AT_ONCE: usize = 256;
const TASKS_SHOWN: usize = 1000;

impl Serve for AcquireLease {
    async fn serve(self, call: Call) -> Result<Grant> {
        let (daemon, resource) = (&call.daemon, &self.resource);
        let request = self.request.unwrap_or_else(fresh_id);
        let acquire = |is_its_turn| LeaseAction::Acquire {
            resource: resource.clone(),
            holder: call.holder(self.owner.clone()),
            term_ms: self.ttl_ms.unwrap_or(DEFAULT_TERM_MS),
            request: Some(request),
            is_its_turn,
        };
        let Some(wait_ms) = self.wait_ms else {
            return call.grant(acquire(daemon.waiters.count(resource) == 0)).await;
        };

        let (deadline, mut freed) =
            (deadline(wait_ms), daemon.board.listen(lease::freed(None, resource)));
        let place = daemon.waiters.join(&daemon.board, resource, request.0.timestamp_ms());
        // Even from the back of the line: the request may have been granted before a crash.
        let mut verdict = call.grant(acquire(place.is_first())).await;
        while let Err(refusal @ Error { code: Code::LeaseHeld, .. }) = &verdict {
            if tokio::time::timeout_at(deadline, freed.next()).await.is_err() {
                return Err(Error::new(Code::TimedOut, format!("the wait ran out: {refusal}")));
            }
            if place.is_first() {
                verdict = call.grant(acquire(true)).await;
            }
        }
        verdict
    }
}

impl Serve for RenewLease {
    async fn serve(self, call: Call) -> Result<Grant> {
        call.grant(LeaseAction::Renew { proof: call.proof(self.held), term_ms: self.ttl_ms }).await
    }
}

impl Serve for ReleaseLease {
    async fn serve(self, call: Call) -> Result<Grant> {
        Ok(Grant::of(&call.ask_home(LeaseAction::Release(call.proof(self.0))).await?, None))
    }
}

impl Serve for ListLeases {
    async fn serve(self, call: Call) -> Result<Leases> {
        let listed =
            lease::leases(&call.daemon.store.read()?, None)?.into_iter().map(|(lease, since)| {
                let grant = Grant::of(&lease, Some(since));
                ListedLease { waiters: call.daemon.waiters.count(&grant.resource), grant }
            });
        Ok(Leases { leases: listed.collect() })
    }
}

impl Serve for ServeLocker {
    async fn serve(self, call: Call) -> Result<LockerState> {
        let run = call.speaker.run().ok_or_else(|| {
            Error::new(Code::InvalidRequest, "only a run can be a locker")
                .hint("start one: actorctl spawn locker")
        })?;
        let board = &call.daemon.board;
        let (mut arrivals, mut changes) = (
            board.listen(mail::queue(&Mailbox::Run(run))),
            board.listen(lease::changed(Some(run))),
        );
        loop {
            let commands = call.locker_s_work(run, self.lease_ms)?;
            let has_worked = !commands.is_empty();
            call.daemon
                .writer
                .ask_all(commands)
                .await
                .into_iter()
                .try_for_each(|answer| answer.map(drop))?;
            let reader = call.clone();
            let state = blocking(move || reader.locker_state(run, self.since.unwrap_or(0))).await?;
            if self.since != Some(state.cursor) || state.stopped {
                return Ok(state);
            }
            if !has_worked {
                tokio::select! {
                    () = arrivals.next() => {}
                    () = changes.next() => {}
                }
            }
        }
    }
}

impl Call {
    fn holder(&self, owner: Option<String>) -> Holder {
        let address = self.speaker.address().to_string();
        Holder {
            owner: owner.unwrap_or_else(|| address.clone()),
            caller: self.speaker.caller.clone(),
            address,
            run: self.speaker.run(),
        }
    }

    fn proof(&self, Held { resource, owner, token }: Held) -> Proof {
        Proof { resource, holder: self.holder(owner), token }
    }

    async fn grant(&self, action: LeaseAction) -> Result<Grant> {
        // From before the commit, so that the holder never believes in more time than it has.
        let since = os::now().wall_ms;
        Ok(Grant::of(&self.ask_home(action).await?, Some(since)))
    }

    async fn ask_home(&self, action: LeaseAction) -> Result<Lease> {
        match self
            .daemon
            .writer
            .ask(Command::Lease(LeaseCommand { locker: None, cause: self.speaker.cause(), action }))
            .await?
        {
            Answer::Lease(lease) => Ok(*lease),
            _ => unreachable!("a verdict names its lease"),
        }
    }

    /// The messages to deal with next: none after the one that says to stop.
    fn locker_s_work(&self, run: Instance, term_ms: u64) -> Result<Vec<Command>> {
        let snapshot = self.daemon.store.read()?;
        let mut commands = Vec::new();
        let most = if has_stopped(&snapshot, run)? { 0 } else { HANDLED_AT_ONCE };
        for message in mail::queued(&snapshot, &Mailbox::Run(run), most)? {
            let action = LeaseAction::Handle { message: message.seq, term_ms };
            commands.push(Command::Lease(LeaseCommand {
                locker: Some(run),
                cause: self.speaker.cause(),
                action,
            }));
            if STOPS.contains(&&*mail::letter(&snapshot, message.seq)?.1.envelope.kind) {
                break;
            }
        }
        Ok(commands)
    }

    fn locker_state(&self, run: Instance, since: Seq) -> Result<LockerState> {
        let snapshot = self.daemon.store.read()?;
        let (mut journal, mut cursor) = (Vec::new(), since);
        snapshot.walk(Some(&Stream::Locker(Some(run))), since + 1..=Seq::MAX, |record| {
            journal.extend(narrate(
                &mut Narrator::default(),
                &snapshot,
                &record,
                &Caller::Operator,
            )?);
            cursor = record.seq;
            Ok(true)
        })?;
        let (queue, queue_depth) = lease::tasks(&snapshot, Some(run), TASKS_SHOWN)?;
        Ok(LockerState {
            stopped: has_stopped(&snapshot, run)?,
            journal,
            cursor,
            queue: queue.iter().map(describe_task).collect(),
            queue_depth,
            leases: lease::leases(&snapshot, Some(run))?
                .iter()
                .map(|(lease, since)| describe(lease, *since))
                .collect(),
        })
    }
}

/// Whether the last thing that the locker has said, in this round, is that it has stopped.
fn has_stopped(cold: &dyn Cold, run: Instance) -> Result<bool> {
    let started = rows::referenced(cold, run)?.header.started.seq;
    let last = mail::last_sent(cold, run)?.filter(|record| record.seq > started);
    Ok(last
        .as_ref()
        .and_then(mail::letter_in)
        .is_some_and(|letter| letter.envelope.kind == "lock.stopped"))
}
