//! A locker as an actor: `lock.*` messages in, verdicts out.
//!
//! A message's change to the table, its reply and its settling are one commit, so each happens once.

use serde_json::{Map, Value, json};

use super::event::{End, Holder, Lease, LeaseEvent, Locker, Task};
use super::{LeaseAction, LeaseCommand, Proof, check_name, depth_key, ended, fact, tasks_key};
use crate::core::mail::event::{Attention, Envelope, Letter, Mailbox, Postmark, message_id};
use crate::core::mail::{MailCommand, Send, rows as mail};
use crate::core::record::{Caller, Seq};
use crate::core::views::Order;
use crate::core::{Answer, Command, Decision, Moment, State};
use crate::error::{Code, Error, Result};

const MOST_RESOURCES: usize = 256;

/// The types of message that end a locker.
pub const STOPS: [&str; 2] = ["control.stop", "control.cancel"];

struct Request<'a> {
    locker: Locker,
    body: Map<String, Value>,
    holder: Holder,
    term_ms: u64,
    state: &'a State,
    moment: Moment<'a>,
}

/// What changes, and the type and body of the reply.
type Verdict = (Option<LeaseEvent>, &'static str, Value);

pub(super) fn handle(
    command: &LeaseCommand,
    (message, term_ms): (Seq, u64),
    state: &State,
    moment: Moment,
) -> Result<Decision> {
    let mailbox = command.locker.map(Mailbox::Run);
    let Some(mailbox) =
        mailbox.filter(|mailbox| mail::is_queued(moment.cold, mailbox, message) == Ok(true))
    else {
        return Ok(Decision::new(None, Answer::Done));
    };
    let letter = mail::letter(moment.cold, message)?.1;
    let settle = MailCommand::Settle {
        cause: command.cause.clone(),
        mailbox: mailbox.clone(),
        messages: vec![message],
        failure: None,
    };
    let mut decision =
        Decision { then: vec![Command::Mail(settle)], ..Decision::new(None, Answer::Done) };
    // Copies of its branches' mail, and notices, are not requests.
    if letter.copy_of().is_some() || letter.notice().is_some() {
        return Ok(decision);
    }

    let request = Request::of(&letter, command.locker, term_ms, state, moment);
    let (event, kind, body) = match request.judge(&letter.envelope.kind) {
        // Two lockers could go on for ever about not understanding each other.
        Ok((_, "lock.unknown", _)) if letter.answers().is_some() => return Ok(decision),
        Ok(verdict) => verdict,
        Err(error) if error.code == Code::Storage => return Err(error),
        Err(error) if error.code == Code::InvalidRequest => {
            (None, "lock.error", json!({"error": error.message}))
        }
        Err(error) => (None, "lock.denied", request.denial(&error)),
    };
    let envelope = Envelope {
        to: letter.envelope.from.clone(),
        from: letter.envelope.to.clone(),
        kind: kind.into(),
        body: Some(body.to_string()),
        correlation_id: letter.envelope.correlation_id.clone(),
        reply_to: Some(message_id(message)),
        ..Envelope::default()
    };
    let reply = Letter {
        envelope,
        reply_box: mailbox,
        marks: vec![Postmark::Answers(message), Postmark::Attention(Attention::Followup)],
    };
    decision
        .then
        .push(Command::Mail(MailCommand::Send(Send::by_runtime(reply, letter.reply_box.clone()))));
    decision.facts.extend(event.map(|event| fact(command.locker, &command.cause, event)));
    Ok(decision)
}

/// A lease, as replies and the locker's files show it.
pub fn describe(lease: &Lease, since_wall_ms: u64) -> Value {
    json!({
        "owner": lease.holder.owner,
        "token": lease.token,
        "resources": lease.resources,
        "task": lease.task.as_ref().map(describe_task),
        "expires_at": crate::core::record::timestamp(since_wall_ms.saturating_add(lease.term_ms)),
    })
}

pub fn describe_task(task: &Task) -> Value {
    serde_json::from_str(&task.json).unwrap_or_default()
}

impl<'a> Request<'a> {
    fn of(
        letter: &Letter,
        locker: Locker,
        term_ms: u64,
        state: &'a State,
        moment: Moment<'a>,
    ) -> Self {
        let body = match letter.envelope.body.as_deref().map(serde_json::from_str) {
            Some(Ok(Value::Object(body))) => body,
            Some(Ok(task)) => Map::from_iter([("task".into(), task)]),
            _ => Map::new(),
        };
        let address = letter.envelope.from.clone();
        let holder = Holder {
            owner: body.get("owner").and_then(Value::as_str).unwrap_or(&address).into(),
            // Only one owner can reach a locker's run, so there are no sessions to tell apart.
            caller: Caller::Operator,
            run: letter.reply_box.run(),
            address,
        };
        Self { locker, body, holder, term_ms, state, moment }
    }

    fn judge(&self, kind: &str) -> Result<Verdict> {
        let alias = kind
            .strip_prefix("coord.")
            .filter(|verb| ["enqueue", "claim", "complete", "fail"].contains(verb));
        match kind.strip_prefix("lock.").or(alias).unwrap_or(kind) {
            _ if STOPS.contains(&kind) => Ok((None, "lock.stopped", json!({}))),
            "run.message" => self.enqueue(),
            verb if verb == kind => Ok((None, "lock.unknown", json!({"type": kind}))),
            "enqueue" => self.enqueue(),
            "claim" => self.claim(),
            "acquire" => {
                let (resource, holder) = (self.text("resource")?, self.holder.clone());
                self.ask(
                    "lock.granted",
                    LeaseAction::Acquire {
                        resource,
                        holder,
                        term_ms: self.term_ms,
                        request: None,
                        is_its_turn: true,
                    },
                )
            }
            "renew" if self.body.contains_key("id") && !self.body.contains_key("resource") => {
                let lease = self.assignment()?.clone();
                Ok((
                    Some(LeaseEvent::Renewed(lease.clone())),
                    "lock.renewed",
                    describe(&lease, self.moment.now.wall_ms),
                ))
            }
            "renew" => {
                self.ask("lock.renewed", LeaseAction::Renew { proof: self.proof()?, term_ms: None })
            }
            "release" => self.ask("lock.released", LeaseAction::Release(self.proof()?)),
            "complete" => self.finish("lock.complete", End::Completed),
            "fail" => self.finish("lock.fail", End::Failed),
            _ => Ok((None, "lock.unknown", json!({"type": kind}))),
        }
    }

    fn text(&self, field: &str) -> Result<String> {
        match self.body.get(field) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => Err(Error::new(Code::InvalidRequest, format!("the body needs `{field}`"))),
        }
    }

    fn token(&self) -> Option<Seq> {
        self.body.get("token").and_then(Value::as_u64)
    }

    fn proof(&self) -> Result<Proof> {
        Ok(Proof {
            resource: self.text("resource")?,
            holder: self.holder.clone(),
            token: self.token(),
        })
    }

    fn ask(&self, kind: &'static str, action: LeaseAction) -> Result<Verdict> {
        let event = self.state.leases.judge(self.locker, &action, self.state, self.moment)?;
        let mut body = match &event {
            LeaseEvent::Granted(lease) | LeaseEvent::Renewed(lease) => {
                describe(lease, self.moment.now.wall_ms)
            }
            _ => json!({"owner": self.holder.owner}),
        };
        body["resource"] = self.text("resource")?.into();
        Ok((Some(event), kind, body))
    }

    fn denial(&self, error: &Error) -> Value {
        let resource = self.text("resource").ok();
        let current = resource
            .as_ref()
            .and_then(|resource| self.state.leases.on(self.locker, resource))
            .map(|lease| {
                let elapsed = lease
                    .term_ms
                    .saturating_sub(self.state.leases.terms.left_ms(lease.token, self.moment.now));
                describe(lease, self.moment.now.wall_ms.saturating_sub(elapsed))
            });
        json!({"resource": resource, "owner": self.holder.owner, "current": current, "reason": error.message})
    }

    fn enqueue(&self) -> Result<Verdict> {
        let resources = self
            .body
            .get("resources")
            .map_or(Ok(Vec::new()), |it| serde_json::from_value::<Vec<String>>(it.clone()));
        let resources = resources
            .ok()
            .filter(|resources| resources.len() <= MOST_RESOURCES)
            .ok_or_else(|| {
                Error::new(
                    Code::InvalidRequest,
                    format!("`resources` must be a list of up to {MOST_RESOURCES} names"),
                )
            })?;
        resources.iter().try_for_each(|resource| check_name("resource", resource))?;
        let id = self.text("id").unwrap_or_else(|_| format!("task-{}", self.moment.seq));
        let mut json = self.body.clone();
        json.extend([
            ("id".into(), id.clone().into()),
            ("resources".into(), resources.clone().into()),
        ]);
        let reply =
            json!({"id": id, "queueDepth": self.moment.cold.count(&depth_key(self.locker))? + 1});
        let task =
            Task { order: self.moment.seq, id, resources, json: Value::Object(json).to_string() };
        Ok((Some(LeaseEvent::Enqueued(task)), "lock.enqueued", reply))
    }

    /// The first task whose resources are all free.
    fn claim(&self) -> Result<Verdict> {
        check_name("owner", &self.holder.owner)?;
        let mut first = None;
        self.moment.cold.each(&tasks_key(self.locker), Order::Rising, |task: Task| {
            let is_free = task
                .resources
                .iter()
                .all(|resource| self.state.leases.on(self.locker, resource).is_none());
            first = is_free.then_some(task);
            Ok(!is_free)
        })?;
        let Some(task) = first else {
            let depth = self.moment.cold.count(&depth_key(self.locker))?;
            return Ok((
                None,
                "lock.empty",
                json!({"owner": self.holder.owner, "queueDepth": depth}),
            ));
        };
        let lease = Lease {
            token: self.moment.seq,
            resources: task.resources.clone(),
            holder: self.holder.clone().if_live(self.state)?,
            term_ms: self.term_ms,
            task: Some(task),
            request: None,
        };
        let reply = describe(&lease, self.moment.now.wall_ms);
        Ok((Some(LeaseEvent::Granted(lease)), "lock.assigned", reply))
    }

    fn finish(&self, kind: &'static str, why: End) -> Result<Verdict> {
        Ok((
            Some(ended(self.assignment()?, why, self.moment.seq)),
            kind,
            Value::Object(self.body.clone()),
        ))
    }

    /// The asker's lease on the task `id`. Without an `owner`, the address that claimed it will do.
    fn assignment(&self) -> Result<&'a Lease> {
        let id = self.text("id")?;
        let is_asker = |holder: &Holder| {
            holder.owner == self.holder.owner
                || (!self.body.contains_key("owner") && holder.address == self.holder.address)
        };
        let leases = self.state.leases.held.values().filter(|(locker, _)| *locker == self.locker);
        let mut own = leases.map(|(_, lease)| lease).filter(|lease| {
            is_asker(&lease.holder) && self.token().is_none_or(|token| token == lease.token)
        });
        own.find(|lease| lease.task.as_ref().is_some_and(|task| task.id == id)).ok_or_else(|| {
            Error::new(
                Code::NotHolder,
                format!(
                    "`{}` does not hold the task `{id}`: its claim may have expired",
                    self.holder.owner
                ),
            )
        })
    }
}
