//! Finding a run, following it, and saying how it stands.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::{Call, within};
use crate::api::status::RunStatus;
use crate::api::text::clean::{clean, severed_char, unfinished_char};
use crate::core::record::Instance;
use crate::core::run::event::Status;
use crate::core::run::output::Output;
use crate::core::run::{Summary, rows};
use crate::core::views::damaged;
use crate::daemon::board::{Errand, LiveRun};
use crate::daemon::{Daemon, blocking};
use crate::error::Result;
use crate::os;
use crate::store::output::{Edge, Files, Outputs};

/// The most that `result.tail` holds.
const TAIL_BYTES: usize = 4096;

/// How much is read for it. Escapes and redrawn lines may shrink that a good deal.
const READ_BYTES: usize = 4 * TAIL_BYTES;

/// A keeper that is busy syncing a large output does not hold up a reader for longer than this.
const FLUSH_PATIENCE_MS: u64 = 500;

const CUT: &str = "\n[…]\n";

/// A run, and the means to hear of its changes.
#[derive(Clone)]
pub struct Followed {
    live: Option<Arc<LiveRun>>,
    summary: watch::Receiver<Summary>,
    wrote: watch::Receiver<()>,
}

impl Followed {
    pub fn live(run: Arc<LiveRun>) -> Self {
        Self { summary: run.summary.subscribe(), wrote: run.wrote.subscribe(), live: Some(run) }
    }

    fn ended(run: Summary) -> Self {
        Self { live: None, summary: watch::channel(run).1, wrote: watch::channel(()).1 }
    }

    /// Changes up to now count as seen.
    pub fn now(&mut self) -> Summary {
        self.wrote.mark_unchanged();
        self.summary.borrow_and_update().clone()
    }

    pub async fn until(&mut self, condition: impl FnMut(&Summary) -> bool) -> Summary {
        drop(self.summary.wait_for(condition).await);
        self.now()
    }

    pub async fn end(&mut self) -> Summary {
        self.until(|run| run.ended.is_some()).await
    }

    /// Waits for an event, or for a step to write something.
    pub async fn activity(&mut self) {
        self.send(Errand::Watch);
        tokio::select! {
            _ = self.summary.changed() => {}
            _ = self.wrote.changed() => {}
        }
    }

    /// The run, once all that its steps have written so far can be read.
    pub async fn flushed(&mut self) -> Summary {
        let (done, flushed) = oneshot::channel();
        self.send(Errand::Flush(done));
        within(Some(FLUSH_PATIENCE_MS), flushed).await;
        self.now()
    }

    pub fn send(&self, errand: Errand) {
        if let Some(run) = &self.live {
            run.send(errand);
        }
    }
}

impl Call {
    pub async fn find(&self, name: &str) -> Result<Followed> {
        let row = rows::find(&self.daemon.store.read()?, &self.caller, name)?;
        self.daemon.follow(row).await
    }

    pub async fn find_all(&self, names: &[String]) -> Result<Vec<Followed>> {
        let mut runs = Vec::new();
        for name in names {
            runs.push(self.find(name).await?);
        }
        Ok(runs)
    }
}

impl Daemon {
    pub(super) async fn follow_instance(&self, instance: Instance) -> Result<Followed> {
        match self.board.get(instance) {
            Some(run) => Ok(Followed::live(run)),
            None => {
                let row = rows::referenced(&self.store.read()?, instance)?;
                self.follow(row).await
            }
        }
    }

    /// A row says little of a live run, and the board can be a moment behind the store.
    async fn follow(&self, row: Summary) -> Result<Followed> {
        drop(self.board.published.subscribe().wait_for(|&seq| seq >= row.last_seq).await);
        if row.ended.is_some() {
            return Ok(Followed::ended(row));
        }
        if let Some(run) = self.board.get(row.header.instance) {
            return Ok(Followed::live(run));
        }
        let row = rows::referenced(&self.store.read()?, row.header.instance)?;
        match row.ended {
            Some(_) => Ok(Followed::ended(row)),
            None => Err(damaged(format!("run `{}` is listed as live, but is not", row.header.id))),
        }
    }

    /// Also writes the result's files, for a run that can see them.
    pub(in crate::daemon) async fn status(self: &Arc<Self>, run: Summary) -> Result<RunStatus> {
        let is_quick = run.ending().is_none_or(|ending| {
            let is_simple = |output| !matches!(output, Output::Composed { .. });
            let has_result = matches!(ending.status, Status::Done | Status::Failed);
            has_result
                && is_simple(ending.stdout)
                && is_simple(ending.stderr)
                && !run.header.sees_state_dir
        });
        if is_quick {
            return self.read_status(&run);
        }
        let daemon = self.clone();
        blocking(move || {
            let status = daemon.read_status(&run)?;
            if run.header.sees_state_dir
                && let Err(error) = daemon.write_result_files(&run, &status)
            {
                tracing::warn!(%error, "the result's files were not written");
            }
            Ok(status)
        })
        .await
    }

    pub(super) fn read_status(&self, run: &Summary) -> Result<RunStatus> {
        let [stdout, stderr] = match run.ending() {
            None => Default::default(),
            Some(ending) if matches!(ending.status, Status::Done | Status::Failed) => {
                let outputs = Outputs {
                    snapshot: &self.store.read()?,
                    files: &Files::of(&self.home, &run.header),
                };
                [Excerpt::of(&outputs, ending.stdout)?, Excerpt::of(&outputs, ending.stderr)?]
            }
            // It has no result, so show where it had got to.
            Some(_) => self
                .last_output(run, READ_BYTES)?
                .map(|end| Excerpt { start: None, end: readable(&end) }),
        };
        Ok(RunStatus::of(run, &self.home, os::now(), tail(stdout, stderr)))
    }
}

/// The two ends of one stream of a result.
#[derive(Default)]
struct Excerpt {
    /// `None` when `end` is all that there is to show.
    start: Option<String>,
    end: String,
}

impl Excerpt {
    fn of(outputs: &Outputs, output: Output) -> Result<Self> {
        let (end, is_whole) = outputs.excerpt(output, Edge::End, READ_BYTES)?;
        if is_whole {
            return Ok(Self { start: None, end: readable(&end) });
        }
        let (start, _) = outputs.excerpt(output, Edge::Start, READ_BYTES)?;
        let start = readable(&start[..start.len() - unfinished_char(&start)]);
        Ok(Self { start: Some(start), end: readable(&end[severed_char(&end)..]) })
    }

    fn len(&self) -> usize {
        self.end.len() + self.start.as_ref().map_or(0, |start| start.len() + CUT.len())
    }

    /// The start often says what a result is, and the end how it went.
    fn fit(self, budget: usize) -> String {
        if self.start.is_none() && self.end.len() <= budget {
            return self.end;
        }
        let room = budget.saturating_sub(CUT.len());
        let start = self.start.as_ref().unwrap_or(&self.end);
        let start = &start[..start.floor_char_boundary(room / 3)];
        let start = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
        let end = &self.end
            [self.end.ceil_char_boundary(self.end.len().saturating_sub(room - start.len()))..];
        let end = end
            .split_once('\n')
            .filter(|(_, lines)| lines.len() > end.len() / 2)
            .map_or(end, |(_, lines)| lines);
        [start, CUT, end].concat()
    }
}

/// Each stream may take half, and whatever the other leaves.
fn tail(stdout: Excerpt, stderr: Excerpt) -> String {
    let room = TAIL_BYTES - "\n".len();
    let mut tail = stdout.fit(room - stderr.len().min(room / 2));
    if stderr.len() > 0 && !tail.is_empty() && !tail.ends_with('\n') {
        tail.push('\n');
    }
    let stderr = stderr.fit(TAIL_BYTES - tail.len());
    tail + &stderr
}

/// As a terminal would have left it: of a line that was redrawn, only the last drawing.
fn readable(bytes: &[u8]) -> String {
    let text = clean(bytes);
    let lines =
        text.split('\n').map(|line| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or(""));
    lines.collect::<Vec<_>>().join("\n")
}
