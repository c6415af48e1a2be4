//! Noticing that a file has been removed, without polling.

use std::io;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

pub struct Removals(Inotify);

impl Removals {
    pub fn from_folder(folder: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC)?;
        let removed =
            AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_FROM | AddWatchFlags::IN_MOVE_SELF;
        inotify.add_watch(folder, removed)?;
        Ok(Self(inotify))
    }

    /// Blocks until a file has left the folder, or the folder has moved.
    pub fn wait(&self) -> io::Result<()> {
        Ok(self.0.read_events().map(drop)?)
    }
}
