//! One pipe of a step, emptied into its spool.

use std::io::{self, PipeReader, Read};
use std::time::{Duration, Instant};

use crate::core::run::output::Capture;
use crate::os;
use crate::spool::Sink;

/// How long output may stay in memory, unseen, in the hope that the step ends and needs no file.
const HOLD_BACK: Duration = Duration::from_millis(10);

pub const READ_BYTES: usize = 256 << 10;

/// A read of this size means that the writer is ahead of us.
const FULL_PIPE: usize = 32 << 10;
const WIDE_PIPE: usize = 1 << 20;

pub struct Drain {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    is_wide: bool,
    sink: Sink,
    pub spill_at: Option<Instant>,
    /// After a failed write the pipe is still emptied, so that the step is not left blocked.
    pub fault: Option<io::Error>,
}

impl Drain {
    pub fn new(pipe: PipeReader, sink: Sink) -> Self {
        Self { pipe: Some(pipe), is_wide: false, sink, spill_at: None, fault: None }
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Reads once, and returns how much there was.
    pub fn read(&mut self, buffer: &mut [u8], now: Instant) -> usize {
        let Some(pipe) = &mut self.pipe else { return 0 };
        let count = match pipe.read(buffer) {
            Ok(count @ 1..) => count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return 0,
            Ok(0) | Err(_) => {
                self.pipe = None;
                return 0;
            }
        };
        if count >= FULL_PIPE && !std::mem::replace(&mut self.is_wide, true) {
            os::widen_pipe(&*pipe, WIDE_PIPE);
        }
        self.store(|sink| sink.append(&buffer[..count]));
        let spill_at = self.spill_at.unwrap_or(now + HOLD_BACK);
        self.spill_at = self.sink.is_holding_back().then_some(spill_at);
        count
    }

    /// Returns whether it was time to.
    pub fn spill_if_due(&mut self, now: Instant) -> bool {
        let is_due = self.spill_at.take_if(|at| *at <= now).is_some();
        if is_due {
            self.store(Sink::spill);
        }
        is_due
    }

    /// Puts all that has been written on disk. Returns whether any of it is new there.
    pub fn flush(&mut self, buffer: &mut [u8], now: Instant) -> bool {
        (self.catch_up(buffer, now) > 0) | self.spill_if_due(now + HOLD_BACK)
    }

    /// Describes the output so far, having made it durable.
    pub fn seal(&mut self, buffer: &mut [u8], now: Instant) -> Capture {
        self.catch_up(buffer, now);
        self.spill_at = None;
        self.store(|sink| sink.sync());
        self.sink.seal()
    }

    /// Takes in what the pipe holds now, but does not race a writer that goes on.
    fn catch_up(&mut self, buffer: &mut [u8], now: Instant) -> usize {
        let mut taken = 0;
        while taken < WIDE_PIPE
            && let count @ 1.. = self.read(buffer, now)
        {
            taken += count;
        }
        taken
    }

    fn store(&mut self, write: impl FnOnce(&mut Sink) -> io::Result<()>) {
        if self.fault.is_none() {
            self.fault = write(&mut self.sink).err();
        }
    }
}
