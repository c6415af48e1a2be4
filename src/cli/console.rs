//! What goes to stdout, what to stderr, and the exit code.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use serde::Serialize;
use serde_json::json;

use crate::api::output::StreamName;
use crate::api::rpc;
use crate::api::text::Text;
use crate::api::text::clean::clean;
use crate::error::{Code, Error};
use crate::segment::Segment;

pub const REFUSED: u8 = 1;
const USAGE: u8 = 2;
pub const TIMED_OUT: u8 = 124;
/// As if by SIGPIPE.
const READER_GONE: u8 = 141;

/// The exit code, or why there is none to give.
pub type Exit = Result<u8, Abort>;

pub enum Abort {
    Refused(Error),
    /// Whoever reads our output has had enough. That needs no comment.
    ReaderGone,
}

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<io::Error> for Abort {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderGone,
            _ => Self::Refused(Error::new(Code::Io, format!("cannot write the output: {cause}"))),
        }
    }
}

impl Console {
    pub fn show(self, reply: &(impl Serialize + Text)) -> Result<(), Abort> {
        if self.json { self.json_lines([reply]) } else { self.print(reply.text().as_bytes()) }
    }

    pub fn json_lines(self, values: impl IntoIterator<Item = impl Serialize>) -> Result<(), Abort> {
        self.print(&values.into_iter().flat_map(|value| rpc::line(&value)).collect::<Vec<_>>())
    }

    pub fn print(self, bytes: &[u8]) -> Result<(), Abort> {
        let mut stdout = io::stdout().lock();
        Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
    }

    /// A run's own bytes, each stream to its like. Returns how many are missing.
    pub fn pass_on(self, stream: StreamName, segment: &Segment) -> Result<u64, Abort> {
        // As a plain file: no line buffering, and the kernel can do the copying.
        let target = match stream {
            StreamName::Stdout => io::stdout().as_fd().try_clone_to_owned(),
            StreamName::Stderr => io::stderr().as_fd().try_clone_to_owned(),
        };
        Ok(segment.copy_to(&mut File::from(target?))?)
    }

    /// A line of our own on stderr.
    pub fn remark(self, line: impl AsRef<str>) {
        let _ = writeln!(io::stderr(), "{}", clean(line.as_ref().as_bytes()));
    }

    pub fn warn(self, warning: &str) {
        self.remark(format!("warning: {warning}"));
    }

    pub fn conclude(self, outcome: Exit) -> u8 {
        let error = match outcome {
            Ok(code) => return code,
            Err(Abort::ReaderGone) => return READER_GONE,
            Err(Abort::Refused(error)) => error,
        };
        if !self.json || self.json_lines([json!({"error": error})]).is_err() {
            self.remark(error.text().trim_end());
        }
        match error.code {
            Code::Usage => USAGE,
            Code::TimedOut => TIMED_OUT,
            _ => REFUSED,
        }
    }
}
