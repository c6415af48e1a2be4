//! Waiting for a run to print something.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use tokio::task::JoinSet;

use super::status::Followed;
use super::{Call, Serve, within};
use crate::api::output::{AwaitMatch, Match, Matched, Selection, StreamName};
use crate::api::text::clean::Cleaner;
use crate::core::run::Summary;
use crate::core::run::event::Attempt;
use crate::daemon::{Daemon, blocking};
use crate::error::{Code, Context, Error, Result};
use crate::redact::shorten;

/// Of a longer line, a match may span this much.
const LONGEST_LINE: usize = 64 << 10;
const SHOWN_CHARS: usize = 500;

/// A search through one run's output that goes on where it left off.
struct Search {
    pattern: Regex,
    selection: Selection,
    /// The unfinished last line of each stream that is still being written.
    streams: HashMap<(Attempt, StreamName), Cleaner<Lines>>,
}

/// Looks for the pattern in text that arrives in arbitrary pieces.
struct Lines {
    pattern: Regex,
    unsearched: String,
    found: Option<String>,
}

impl Serve for AwaitMatch {
    async fn serve(self, call: Call) -> Result<Matched> {
        let pattern =
            RegexBuilder::new(&self.pattern).multi_line(true).crlf(true).build().map_err(
                |cause| {
                    Error::new(
                        Code::InvalidRequest,
                        format!("the pattern is not a regular expression: {cause}"),
                    )
                },
            )?;
        let mut runs = call.find_all(&self.runs).await?;
        let mut searches = JoinSet::new();
        for (index, run) in runs.iter().cloned().enumerate() {
            let search = Search {
                pattern: pattern.clone(),
                selection: Selection::default(),
                streams: HashMap::new(),
            };
            let search = search.run(call.daemon.clone(), run, self.timeout_ms);
            searches.spawn(async move { (index, search.await) });
        }

        let (mut lines, mut timed_out, mut failure) = (vec![None; runs.len()], false, None);
        while let Some(searched) = searches.join_next().await {
            match searched.context("search the output")? {
                (index, Ok(Some(line))) => lines[index] = Some(line),
                (_, Ok(None)) => timed_out = true,
                (_, Err(error)) if self.any => failure = Some(error),
                (_, Err(error)) => return Err(error),
            }
            if self.any && lines.iter().any(Option::is_some) {
                (timed_out, failure) = (false, None);
                break;
            }
        }
        if let Some(error) = failure.filter(|_| !timed_out) {
            return Err(error);
        }
        let mut matches = Vec::new();
        for (run, matched) in runs.iter_mut().zip(lines) {
            matches.push(Match { status: call.daemon.status(run.now()).await?, matched });
        }
        Ok(Matched { runs: matches, timed_out })
    }
}

impl Search {
    /// `None` if the time runs out. What was printed earlier is searched however short that is.
    async fn run(
        mut self,
        daemon: Arc<Daemon>,
        mut followed: Followed,
        timeout_ms: Option<u64>,
    ) -> Result<Option<String>> {
        let mut deadline = std::pin::pin!(within(timeout_ms, std::future::pending::<()>()));
        followed.flushed().await;
        loop {
            let run = followed.now();
            let (daemon, searched) = (daemon.clone(), run.clone());
            let found;
            (self, found) = blocking(move || {
                let found = self.catch_up(&daemon, &searched);
                (self, found)
            })
            .await;
            if let Some(line) = found? {
                return Ok(Some(line));
            }
            if run.ended.is_some() {
                return Err(self.no_match(&run));
            }
            tokio::select! {
                biased;
                _ = &mut deadline => return Ok(None),
                () = followed.activity() => {}
            }
        }
    }

    fn catch_up(&mut self, daemon: &Daemon, run: &Summary) -> Result<Option<String>> {
        let mut found = None;
        loop {
            let (more, cursor) = daemon.with_transcript(run, &self.selection, |transcript| {
                let mut room = 1000;
                let more = transcript.read(|chunk| {
                    let stream =
                        self.streams.entry((chunk.attempt, chunk.stream)).or_insert_with(|| {
                            Cleaner::new(Lines {
                                pattern: self.pattern.clone(),
                                unsearched: String::new(),
                                found: None,
                            })
                        });
                    if found.is_none() {
                        let copied = chunk.data.copy_to(stream).and_then(|_| stream.flush());
                        found = stream.target.found.take();
                        // A match ends the copy early, by way of an error.
                        copied
                            .or_else(|error| if found.is_some() { Ok(()) } else { Err(error) })
                            .context("search the output")?;
                    }
                    room -= 1;
                    Ok(found.is_none() && room > 0)
                })?;
                Ok((more, transcript.cursor.clone()))
            })?;
            self.streams.retain(|(attempt, _), _| cursor.is_open(*attempt));
            self.selection.since = Some(cursor.to_string());
            if found.is_some() || !more {
                return Ok(found);
            }
        }
    }

    fn no_match(&self, run: &Summary) -> Error {
        let (id, status) = (
            &run.header.id,
            crate::api::text::word(crate::api::status::Status::from(run.status())),
        );
        let message =
            format!("run `{id}` ended ({status}) without printing a match for `{}`", self.pattern);
        Error::new(Code::NoMatch, message).hint(format!("see what it printed: actorctl logs {id}"))
    }
}

impl Lines {
    /// An unfinished line is searched too: a prompt has no end.
    fn search(&mut self) {
        let text = &self.unsearched;
        let is_in_text = |found: &regex::Match| {
            found.start() < text.len() || !(text.is_empty() || text.ends_with('\n'))
        };
        if let Some(found) = self.pattern.find(text).filter(is_in_text) {
            let line_start = text[..found.start()].rfind('\n').map_or(0, |newline| newline + 1);
            let from = line_start
                .max(text.floor_char_boundary(found.start().saturating_sub(SHOWN_CHARS / 2)));
            self.found =
                Some(shorten(text[from..].lines().next().unwrap_or_default(), SHOWN_CHARS));
        }
        let last_line = text.rfind('\n').map_or(0, |newline| newline + 1);
        let kept = last_line.max(text.floor_char_boundary(text.len().saturating_sub(LONGEST_LINE)));
        self.unsearched.drain(..kept);
    }
}

impl Write for Lines {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.unsearched.push_str(&String::from_utf8_lossy(text));
        if self.unsearched.len() > 4 * LONGEST_LINE {
            self.flush()?;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.search();
        if self.found.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
    }
}
