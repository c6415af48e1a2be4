//! The writer thread: the only code that changes the store.
//!
//! Invariant: nobody hears of an event, and no effect leaves, before its commit has returned.
//! No timer gathers a batch. It is whatever arrived during the last commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{Notify, oneshot};

use super::board::Board;
use super::engine::{Committed, Engine};
use crate::core::run::{Action, Effect, rows};
use crate::core::{Answer, Command};
use crate::error::{Code, Context, Error, Result};
use crate::os;
use crate::store::Store;

/// When this many jobs are waiting, the daemon stops reading its sockets.
const QUEUE: usize = 4096;
const LARGEST_BATCH: usize = 1024;

/// After this long with no commit, the store is readied for a quick reopening.
const IDLE: Duration = Duration::from_secs(1);

/// How often a store that has failed is tried again, when nobody asks.
const HEAL_EVERY: Duration = Duration::from_millis(500);

type Reply<T> = oneshot::Sender<Result<T>>;

enum Job {
    Command(Command, Option<Reply<Answer>>),
    Chore(Chore, Reply<()>),
}

/// Work on the store as a whole, done between batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Rebuild,
    /// Take no more jobs.
    Close,
    CloseIfIdle,
}

/// The way to the writer thread.
pub struct Writer {
    jobs: Sender<Job>,
    /// Rings when live runs have been read from the log, and so may lack a link to their keepers.
    pub recovered: Arc<Notify>,
}

struct Worker {
    store: Arc<Store>,
    board: Arc<Board>,
    recovered: Arc<Notify>,
    /// `None` from a failed commit until the store has been reopened.
    engine: Option<Engine>,
    /// What has happened in the world while the store was failing, and is still to be recorded.
    backlog: Vec<Command>,
    checkpoint_at: Option<Instant>,
}

impl Writer {
    /// `first` says what to decide before anything else, given the runs that were found live.
    pub fn start(
        store: Arc<Store>,
        board: Arc<Board>,
        first: impl FnOnce(&Board) -> Vec<Command>,
    ) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::bounded(QUEUE);
        let recovered = Arc::new(Notify::new());
        let mut worker = Worker {
            store,
            board,
            recovered: recovered.clone(),
            engine: None,
            backlog: Vec::new(),
            checkpoint_at: Some(Instant::now() + IDLE),
        };
        worker.engine = Some(worker.recover()?);
        worker.backlog = first(&worker.board);
        let thread = std::thread::Builder::new().name("writer".into());
        thread.spawn(move || worker.work(&queue)).context("start the writer")?;
        Ok(Self { jobs, recovered })
    }

    /// Returns once the command's events are durable.
    pub async fn ask(&self, command: Command) -> Result<Answer> {
        self.submit(|reply| Job::Command(command, Some(reply))).await
    }

    pub async fn chore(&self, chore: Chore) -> Result<()> {
        self.submit(|reply| Job::Chore(chore, reply)).await
    }

    /// For something that has happened. If the daemon is closing, its successor will hear of it.
    pub fn tell(&self, command: Command) {
        let _ = self.jobs.send(Job::Command(command, None));
    }

    async fn submit<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(job(reply));
        match answer.await {
            Ok(answer) => answer,
            // The daemon is closing. The client will see that, and ask its successor.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Worker {
    fn work(mut self, queue: &Receiver<Job>) {
        self.commit(Vec::new(), Vec::new());
        loop {
            let first = match self.next_wakeup() {
                Some(deadline) => queue.recv_deadline(deadline),
                None => queue.recv().map_err(Into::into),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            let (mut commands, mut replies, mut chore) = (Vec::new(), Vec::new(), None);
            for job in first.into_iter().chain(queue.try_iter()).take(LARGEST_BATCH) {
                match job {
                    Job::Command(command, reply) => {
                        commands.push(command);
                        replies.push(reply);
                    }
                    Job::Chore(next, reply) => {
                        chore = Some((next, reply));
                        break;
                    }
                }
            }
            self.commit(commands, replies);
            if let Some((chore, reply)) = chore {
                let outcome = self.chore(chore);
                let is_closed = outcome.is_ok() && chore != Chore::Rebuild;
                let _ = reply.send(outcome);
                if is_closed {
                    return;
                }
            }
            self.checkpoint_if_idle();
        }
    }

    fn next_wakeup(&self) -> Option<Instant> {
        let Some(engine) = &self.engine else { return Some(Instant::now() + HEAL_EVERY) };
        let due = engine.state().next_wakeup().and_then(|steady_ms| {
            Instant::now()
                .checked_add(Duration::from_millis(steady_ms.saturating_sub(os::now().steady_ms)))
        });
        due.into_iter().chain(self.checkpoint_at).min()
    }

    fn commit(&mut self, commands: Vec<Command>, replies: Vec<Option<Reply<Answer>>>) {
        let overdue = self.backlog.len();
        let mut batch = std::mem::take(&mut self.backlog);
        batch.extend(commands);
        match self.execute(&batch) {
            Ok(mut committed) => {
                if committed.last_seq != *self.board.published.borrow() {
                    self.checkpoint_at = Some(Instant::now() + IDLE);
                }
                self.board.publish(&mut committed);
                for (answer, reply) in committed.answers.into_iter().skip(overdue).zip(replies) {
                    reply.into_iter().for_each(|reply| drop(reply.send(answer.clone())));
                }
            }
            Err(error) => {
                self.backlog = batch.into_iter().filter(must_be_recorded).collect();
                replies
                    .into_iter()
                    .flatten()
                    .for_each(|reply| drop(reply.send(Err(error.clone()))));
                // At once, as readers need the store too. If it fails, the next wake-up tries again.
                if self.backlog.is_empty() {
                    self.engine = self.reopen().ok();
                }
            }
        }
    }

    fn execute(&mut self, batch: &[Command]) -> Result<Committed> {
        let was_healthy = self.engine.is_some();
        let mut engine = self.engine.take().map_or_else(|| self.reopen(), Ok)?;
        let committed = engine.execute(batch, os::now()).inspect_err(|error| {
            if was_healthy {
                tracing::error!(%error, "commit failed");
            }
        })?;
        self.engine = Some(engine);
        Ok(committed)
    }

    fn reopen(&mut self) -> Result<Engine> {
        self.store.reopen()?;
        self.recover()
    }

    /// A commit that failed may be durable all the same, so the board is set right as well.
    fn recover(&mut self) -> Result<Engine> {
        let (engine, mut recovered) = Engine::recover(self.store.clone())?;
        for listed in self.board.all() {
            let instance = listed.now().header.instance;
            if engine.state().runs.get(instance).is_none() {
                recovered.runs.push(rows::referenced(&self.store.read()?, instance)?);
                recovered.effects.push((instance, Effect::Dismiss));
            }
        }
        tracing::info!(runs = recovered.runs.len(), last_seq = recovered.last_seq, "recovered");
        self.board.publish(&mut recovered);
        self.recovered.notify_one();
        Ok(engine)
    }

    fn chore(&mut self, chore: Chore) -> Result<()> {
        let live = self.board.all().len();
        match chore {
            Chore::Rebuild => {
                self.engine = None;
                self.store.rebuild()?;
                self.engine = Some(self.recover()?);
                self.commit(Vec::new(), Vec::new());
                Ok(())
            }
            Chore::CloseIfIdle if live > 0 => {
                let runs = crate::api::text::count(live, "live run");
                Err(Error::new(Code::RunsLive, format!("the daemon still has {runs}"))
                    .hint("end them with --kill, or hand them to a new daemon with --restart"))
            }
            Chore::Close | Chore::CloseIfIdle => Ok(()),
        }
    }

    fn checkpoint_if_idle(&mut self) {
        if self.checkpoint_at.take_if(|at| *at <= Instant::now()).is_some()
            && self.engine.is_some()
            && let Err(error) = self.store.checkpoint()
        {
            tracing::warn!(%error, "checkpoint failed");
            self.engine = None;
        }
    }
}

/// A spawn can be refused. A report cannot, nor a kill whose signals have gone out.
fn must_be_recorded(command: &Command) -> bool {
    let Command::Run(command) = command;
    !matches!(command.action, Action::Spawn { .. })
}
