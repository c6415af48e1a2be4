//! Noticing what people do to the daemon's files: delete the home, edit the settings, upgrade.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use super::{Daemon, Farewell, blocking};
use crate::home::FileId;
use crate::os::{FolderWatch, Interest};

/// How long `rm -r` or an editor is given to finish before we look at what it has left.
const SETTLING: Duration = Duration::from_millis(100);

/// The file at the binary's installed path, as it was when this daemon started.
#[derive(PartialEq)]
pub struct Installation(Option<(FileId, Option<SystemTime>)>);

impl Installation {
    pub fn at(path: &Path) -> Self {
        Self(fs::metadata(path).ok().map(|file| (FileId::of(&file), file.modified().ok())))
    }

    /// A binary that is merely deleted has no successor, so the daemon carries on.
    pub fn is_replaced(&self, path: &Path) -> bool {
        let now = Self::at(path);
        now.0.is_some() && now != *self
    }
}

impl Daemon {
    /// Ends the daemon when its home is deleted. The keepers then end their runs.
    pub(super) async fn watch_home(self: Arc<Self>) {
        let daemon = self.clone();
        match blocking(move || daemon.await_removal()).await {
            Ok(farewell) => drop(self.leave(farewell, false).await),
            Err(error) => tracing::warn!(%error, "cannot watch the home"),
        }
    }

    /// Without its log there is no home. A socket is something that the warden can make again.
    fn await_removal(&self) -> io::Result<Farewell> {
        let vital = [(self.home.log(), Farewell::Stop), (self.home.socket(), Farewell::Restart)];
        let vital = vital.map(|(path, farewell)| (FileId::at(&path), path, farewell));
        let watch = FolderWatch::new()
            .and_then(|watch| watch.add(self.home.path(), Interest::Settled).map(|_| watch));
        loop {
            let mut gone =
                vital.iter().filter(|(id, path, _)| id.is_none() || FileId::at(path) != *id);
            if let Some((.., farewell)) = gone.next() {
                return Ok(*farewell);
            }
            let changed = watch.as_ref().map_err(io::Error::kind)?.wait()?;
            std::thread::sleep(SETTLING);
            if changed.iter().any(|(_, name)| name.as_deref() == self.home.config().file_name()) {
                self.config_changed.notify_one();
            }
        }
    }
}
