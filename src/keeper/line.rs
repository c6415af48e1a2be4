//! A keeper's connection to the daemon. It never blocks: a stalled daemon must not stall a step.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::protocol::{Notice, Order, frame, unframe};
use crate::os::Poller;

pub struct Line {
    stream: UnixStream,
    token: u64,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    awaits_room: bool,
}

impl Line {
    pub fn new(stream: UnixStream, poller: &Poller, token: u64) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        poller.add(&stream, token)?;
        Ok(Self { stream, token, incoming: Vec::new(), outgoing: Vec::new(), awaits_room: false })
    }

    /// `None` once the daemon has gone, and all that it sent has been read.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<Vec<Order>>> {
        match self.stream.read(buffer) {
            Ok(count @ 1..) => self.incoming.extend(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return Ok(None),
        }
        unframe(&mut self.incoming).map(Some)
    }

    pub fn queue(&mut self, notice: &Notice) {
        frame(notice, &mut self.outgoing);
    }

    pub fn flush(&mut self, poller: &Poller) -> io::Result<()> {
        if !self.outgoing.is_empty() {
            match self.stream.write(&self.outgoing) {
                Ok(count) => drop(self.outgoing.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // The daemon has gone, as `receive` will find. Its successor is told everything.
                Err(_) => self.outgoing.clear(),
            }
        }
        if self.awaits_room == self.outgoing.is_empty() {
            self.awaits_room = !self.awaits_room;
            poller.await_room(&self.stream, self.token, self.awaits_room)?;
        }
        Ok(())
    }

    pub fn close(self, poller: &Poller) -> io::Result<()> {
        // The first line is also this process's stdin, so dropping it would not be enough.
        self.stream.shutdown(std::net::Shutdown::Both).ok();
        poller.remove(&self.stream)
    }
}
