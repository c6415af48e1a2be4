//! Noticing changes in folders, without polling.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

pub struct FolderWatch(Inotify);

pub type FolderId = WatchDescriptor;

#[derive(Clone, Copy)]
pub enum Interest {
    /// A file has been saved, moved or removed, or the folder has moved.
    Settled,
    /// A file has appeared or grown.
    Writing,
}

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Inotify::init(InitFlags::IN_CLOEXEC)?))
    }

    pub fn add(&self, folder: &Path, interest: Interest) -> io::Result<FolderId> {
        let changes = match interest {
            Interest::Settled => {
                Flags::IN_CLOSE_WRITE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_MOVE_SELF
            }
            Interest::Writing => Flags::IN_CREATE | Flags::IN_MODIFY | Flags::IN_MOVED_TO,
        };
        Ok(self.0.add_watch(folder, changes)?)
    }

    /// A folder that has been deleted is no longer watched in any case.
    pub fn remove(&self, folder: FolderId) {
        let _ = self.0.rm_watch(folder);
    }

    /// Blocks until something has changed. A change with no file's name is one to the folder
    /// itself, or stands for any number that were lost.
    pub fn wait(&self) -> io::Result<Vec<(FolderId, Option<OsString>)>> {
        let changes = self
            .0
            .read_events()?
            .into_iter()
            .filter(|event| !event.mask.contains(Flags::IN_IGNORED));
        Ok(changes.map(|event| (event.wd, event.name)).collect())
    }
}
