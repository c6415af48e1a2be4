//! The writer thread: the only code that changes the store.
//!
//! Invariant: nobody hears of an event, and no effect leaves, before its commit has returned.
//! No timer gathers a batch. It is whatever arrived during the last commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::oneshot;

use super::board::Board;
use super::engine::Engine;
use crate::core::{Answer, Command, State};
use crate::error::{Context, Result};
use crate::os;
use crate::store::Store;

/// When this many jobs are waiting, the daemon stops reading its sockets.
const QUEUE: usize = 4096;
const LARGEST_BATCH: usize = 2048;

/// After this long with no commit, the store is readied for a quick reopening.
const IDLE: Duration = Duration::from_secs(1);

/// How often a store that has failed is tried again, when nobody asks.
pub const HEAL_EVERY: Duration = Duration::from_millis(500);

type Reply = oneshot::Sender<Vec<Result<Answer>>>;

/// Work that is done between batches.
type Chore = Box<dyn FnOnce(&mut Worker) + Send>;

enum Job {
    /// They go into one commit, in order.
    Commands(Vec<Command>, Option<Reply>),
    Chore(Chore),
}

/// The way to the writer thread.
pub struct Writer {
    jobs: Sender<Job>,
}

struct Worker {
    engine: Engine,
    board: Arc<Board>,
    checkpoint_at: Option<Instant>,
    is_closed: bool,
}

impl Writer {
    /// `first` says what to decide before anything else, given the state that was recovered.
    pub fn start(
        store: Arc<Store>,
        board: Arc<Board>,
        first: impl FnOnce(&State) -> Vec<Command>,
    ) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::bounded(QUEUE);
        let mut worker = Worker {
            engine: Engine::new(store, os::now())?,
            board,
            checkpoint_at: None,
            is_closed: false,
        };
        worker.commit(&worker.engine.state().map(first).unwrap_or_default(), Vec::new());
        let thread = std::thread::Builder::new().name("writer".into());
        thread.spawn(move || worker.work(&queue)).context("start the writer")?;
        Ok(Self { jobs })
    }

    /// Returns once the command's events are durable.
    pub async fn ask(&self, command: Command) -> Result<Answer> {
        self.ask_all(vec![command]).await.remove(0)
    }

    pub async fn ask_all(&self, commands: Vec<Command>) -> Vec<Result<Answer>> {
        self.submit(|reply| Job::Commands(commands, Some(reply))).await
    }

    /// For something that has happened. If the daemon is closing, its successor will hear of it.
    pub fn tell(&self, command: Command) {
        let _ = self.jobs.send(Job::Commands(vec![command], None));
    }

    /// Does something to the store as a whole, with no commit under way.
    pub async fn overhaul<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.chore(|worker| {
            let outcome = worker.engine.overhaul(os::now, work);
            worker.commit(&[], Vec::new());
            outcome
        })
        .await
    }

    /// For a reader that has found the store failing.
    pub fn recover(&self) {
        let _ = self.jobs.send(Job::Chore(Box::new(|worker| worker.engine.distrust_memory())));
    }

    /// Takes no more jobs. Returns false, and goes on, if `spare_live_runs` and there are any.
    pub async fn close(&self, spare_live_runs: bool) -> bool {
        self.chore(move |worker| {
            worker.is_closed = !(spare_live_runs && worker.engine.has_live_runs());
            worker.is_closed
        })
        .await
    }

    async fn chore<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> T {
        self.submit(|reply| Job::Chore(Box::new(|worker| drop(reply.send(work(worker)))))).await
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> T {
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
        while !self.is_closed {
            let first = match self.next_wakeup() {
                Some(deadline) => queue.recv_deadline(deadline),
                None => queue.recv().map_err(Into::into),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            let (mut commands, mut replies, mut chore) = (Vec::new(), Vec::new(), None);
            let mut jobs = first.into_iter().chain(queue.try_iter());
            while commands.len() < LARGEST_BATCH
                && let Some(job) = jobs.next()
            {
                match job {
                    Job::Commands(more, reply) => {
                        replies.push((more.len(), reply));
                        commands.extend(more);
                    }
                    Job::Chore(next) => {
                        chore = Some(next);
                        break;
                    }
                }
            }
            self.commit(&commands, replies);
            if let Some(chore) = chore {
                chore(&mut self);
            } else if self.checkpoint_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.engine.checkpoint();
            }
        }
    }

    fn next_wakeup(&self) -> Option<Instant> {
        let Some(state) = self.engine.state() else { return Some(Instant::now() + HEAL_EVERY) };
        let due = state.next_wakeup().and_then(|steady_ms| {
            Instant::now()
                .checked_add(Duration::from_millis(steady_ms.saturating_sub(os::now().steady_ms)))
        });
        due.into_iter().chain(self.checkpoint_at).min()
    }

    fn commit(&mut self, commands: &[Command], replies: Vec<(usize, Option<Reply>)>) {
        let mut answers = self.engine.execute(commands, os::now()).into_iter();
        let news = self.engine.take_news();
        if news.last_seq.is_some() && !news.has_recovered {
            self.checkpoint_at = Some(Instant::now() + IDLE);
        }
        self.board.publish(news);
        for (count, reply) in replies {
            let answer = answers.by_ref().take(count).collect();
            if let Some(reply) = reply {
                let _ = reply.send(answer);
            }
        }
    }
}
