//! What the runtime tells a run's owner, or its parent: that it has ended, or gone quiet.

use serde_json::json;

use super::event::{Attention, Envelope, Letter, Mailbox, Postmark};
use super::{MailCommand, Send};
use crate::core::Command;
use crate::core::address::Address;
use crate::core::record::Caller;
use crate::core::run::event::Status;
use crate::core::run::{Header, Summary, rows as runs};
use crate::core::views::Cold;
use crate::error::Result;

/// The body says only what the log knows without reading any output. A reader is given the run's
/// whole status in its place, for as long as the run has not been pruned.
pub fn of_end(cold: &dyn Cold, run: &Summary) -> Result<Option<Command>> {
    let Some((end, ending)) = &run.ended else { return Ok(None) };
    let header = &run.header;
    let [status, reason] = [format!("{:?}", ending.status), format!("{:?}", ending.reason)]
        .map(|it| it.to_lowercase());
    let body = json!({
        "run": header.id,
        "status": status,
        "run_instance_id": header.instance,
        "result": {"code": ending.code, "reason": reason},
    });
    let kind = if ending.status == Status::Done { "run.done" } else { "run.failed" };
    let mark = Postmark::Notice(header.instance, end.seq);
    notice(cold, header, (kind, format!("{} {status}", header.id), body), Some(mark))
}

pub fn of_stall(cold: &dyn Cold, run: &Header, idle_ms: u64) -> Result<Option<Command>> {
    let body = json!({"run": run.id, "run_instance_id": run.instance, "idle_ms": idle_ms});
    notice(
        cold,
        run,
        ("run.stalled", format!("{} has been silent for {idle_ms} ms", run.id), body),
        None,
    )
}

fn notice(
    cold: &dyn Cold,
    run: &Header,
    (kind, summary, body): (&str, String, serde_json::Value),
    mark: Option<Postmark>,
) -> Result<Option<Command>> {
    let parent = run.ancestors.last().map(|&parent| runs::get(cold, parent)).transpose()?.flatten();
    let (to, mailbox) = match (parent, &run.owner) {
        (Some(parent), _) => {
            (Address::Run(parent.header.id.clone()), Mailbox::Run(parent.header.instance))
        }
        (None, Caller::Session(id)) => {
            (Address::Session(id.clone()), Mailbox::Owner(run.owner.clone()))
        }
        (None, Caller::Operator) => return Ok(None),
    };
    let envelope = Envelope {
        to: to.to_string(),
        from: Address::Run(run.id.clone()).to_string(),
        kind: kind.into(),
        summary: Some(summary),
        body: Some(body.to_string()),
        ..Envelope::default()
    };
    let marks = mark.into_iter().chain([Postmark::Attention(Attention::Followup)]).collect();
    let letter = Letter { envelope, reply_box: Mailbox::Run(run.instance), marks };
    Ok(Some(Command::Mail(MailCommand::Send(Send::by_runtime(letter, mailbox)))))
}
