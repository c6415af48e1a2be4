//! Waiting for descriptors and for children, on one thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Poller(Epoll);

/// Readable whenever a child may have exited.
pub struct ChildExits(SignalFd);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
    }

    /// Reports `token` while `source` is readable, until it is closed.
    pub fn add(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        Ok(self.0.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token))?)
    }

    pub fn remove(&self, source: impl AsFd) -> io::Result<()> {
        Ok(self.0.delete(source)?)
    }

    /// Whether to report `token` while `source` is writable, too.
    pub fn await_room(&self, source: impl AsFd, token: u64, wanted: bool) -> io::Result<()> {
        let room = if wanted { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
        Ok(self.0.modify(source, &mut EpollEvent::new(EpollFlags::EPOLLIN | room, token))?)
    }

    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Vec<u64>> {
        // Rounded up: waking early would mean spinning until the time is up.
        let timeout = timeout.map_or(EpollTimeout::NONE, |time| {
            EpollTimeout::try_from(time.as_micros().div_ceil(1000)).unwrap_or(EpollTimeout::MAX)
        });
        let mut events = [EpollEvent::empty(); 64];
        match self.0.wait(&mut events, timeout) {
            Ok(count) => Ok(events[..count].iter().map(EpollEvent::data).collect()),
            Err(Errno::EINTR) => Ok(Vec::new()),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl ChildExits {
    pub fn new() -> io::Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        Ok(Self(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn acknowledge(&self) -> io::Result<()> {
        Ok(self.0.read_signal().map(drop)?)
    }
}

impl AsFd for ChildExits {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
