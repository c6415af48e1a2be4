//! Noticing changes in a folder, without polling.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

pub struct FolderWatch(Inotify);

impl FolderWatch {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC)?;
        let changes = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_MOVE_SELF;
        inotify.add_watch(folder, changes)?;
        Ok(Self(inotify))
    }

    /// Blocks until a file has been written, moved or removed, or the folder has moved. Returns the
    /// names of the files.
    pub fn wait(&self) -> io::Result<Vec<OsString>> {
        Ok(self.0.read_events()?.into_iter().filter_map(|event| event.name).collect())
    }
}
