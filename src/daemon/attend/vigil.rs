//! Keeping an eye on a run: whether it has gone quiet, and whether its children have all ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::core::address::Address;
use crate::core::mail::event::{Envelope, Letter, LetterKey, Mailbox, Postmark};
use crate::core::mail::{MailCommand, Send, rows as mail};
use crate::core::record::Cause;
use crate::core::run::{Happening, Header};
use crate::core::{Answer, Command};
use crate::daemon::Daemon;
use crate::daemon::board::LiveRun;
use crate::daemon::ops::Followed;
use crate::daemon::writer::HEAL_EVERY;
use crate::error::Result;

/// A supervisor may be about to spawn its next child.
const BETWEEN_CHILDREN: Duration = Duration::from_secs(1);

/// How long a run has to pick up the word to stop.
const TO_HEED: Duration = Duration::from_secs(2);

/// A new daemon starts the count anew, as it cannot know what it has missed.
pub async fn report_silence(daemon: Arc<Daemon>, run: Arc<LiveRun>, limit_ms: u64) {
    let (header, limit) = (run.now().header, Duration::from_millis(limit_ms));
    let (mut followed, mut said) =
        (Followed::live(run), daemon.board.listen(mail::sent_by(header.instance)));
    loop {
        let activity = async {
            tokio::select! {
                () = followed.activity() => {}
                () = said.next() => {}
            }
        };
        if timeout(limit, activity).await.is_err() {
            return daemon.writer.tell(Happening::Silence.to(&header, Cause::Runtime));
        }
        // So that a run that never stops writing costs a few wake-ups for each limit, not thousands.
        sleep(limit / 16).await;
    }
}

pub async fn retire_after_children(daemon: Arc<Daemon>, run: Arc<LiveRun>) {
    let header = run.now().header;
    // Each child's end puts a notice in this mailbox.
    let mut notices = daemon.board.listen(mail::queue(&Mailbox::Run(header.instance)));
    let mut followed = Followed::live(run);
    loop {
        if !is_spent(&daemon, &header) {
            notices.next().await;
            continue;
        }
        // Its own one command is the supervisor. A second is work that is still going on.
        followed.until(|run| run.progress.active <= 1).await;
        if timeout(BETWEEN_CHILDREN, notices.next()).await.is_err() && is_spent(&daemon, &header) {
            break;
        }
    }
    while retire(&daemon, &header).await.is_err() {
        sleep(HEAL_EVERY).await;
    }
}

/// Whether a child has ended in this round, and no descendant is live.
fn is_spent(daemon: &Daemon, run: &Header) -> bool {
    let has_heard = |store| mail::has_notice(&store, &Mailbox::Run(run.instance), run.started.seq);
    daemon.board.descendants(run.instance).is_empty()
        && daemon.store.read().and_then(has_heard) == Ok(true)
}

async fn retire(daemon: &Daemon, run: &Header) -> Result<()> {
    let mailbox = Mailbox::Run(run.instance);
    let envelope = Envelope {
        to: Address::Run(run.id.clone()).to_string(),
        from: Address::Coordinator.to_string(),
        kind: "run.message".into(),
        body: Some(r#""stop""#.into()),
        ..Envelope::default()
    };
    let once = Postmark::Key(LetterKey::OfRun(run.instance, format!("retire {}", run.started.seq)));
    let stop = Letter { envelope, reply_box: Mailbox::Owner(run.owner.clone()), marks: vec![once] };
    let answer = daemon
        .writer
        .ask(Command::Mail(MailCommand::Send(Send::by_runtime(stop, mailbox.clone()))))
        .await?;
    sleep(TO_HEED).await;
    if let Answer::Posted(stop) = answer
        && mail::is_queued(&daemon.store.read()?, &mailbox, stop.seq)?
    {
        daemon.writer.tell(Happening::Retirement.to(run, Cause::Runtime));
    }
    Ok(())
}
