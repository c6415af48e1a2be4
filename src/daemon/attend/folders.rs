//! Hearing when a script touches its outbox or its FIFO. One thread listens for all runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use super::{fifo, outbox};
use crate::daemon::board::lock;
use crate::os::{FolderId, FolderWatch, Interest};

/// When the system will watch no more, a folder is looked at this often instead.
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Folders(OnceLock<Option<Arc<Watcher>>>);

struct Watcher {
    watch: FolderWatch,
    folders: Mutex<HashMap<FolderId, watch::Sender<()>>>,
}

/// The changes in one folder.
#[derive(Clone)]
pub struct Changes(Option<(watch::Receiver<()>, Arc<Watching>)>);

struct Watching(Arc<Watcher>, FolderId);

impl Folders {
    pub fn watch(&self, folder: &Path) -> Changes {
        let watching = self.0.get_or_init(Watcher::start).as_ref().and_then(|watcher| {
            let mut folders = lock(&watcher.folders);
            let id = watcher.watch.add(folder, Interest::Writing).ok()?;
            Some((
                folders.entry(id).or_default().subscribe(),
                Arc::new(Watching(watcher.clone(), id)),
            ))
        });
        Changes(watching)
    }
}

impl Watcher {
    fn start() -> Option<Arc<Self>> {
        let watcher = Arc::new(Self { watch: FolderWatch::new().ok()?, folders: Mutex::default() });
        let listener = watcher.clone();
        std::thread::Builder::new().name("folders".into()).spawn(move || listener.listen()).ok()?;
        Some(watcher)
    }

    fn listen(&self) {
        while let Ok(changes) = self.watch.wait() {
            let folders = lock(&self.folders);
            for (id, name) in changes {
                match name {
                    Some(name) if name == outbox::FILE || name == fifo::FILE => {
                        folders.get(&id).into_iter().for_each(|it| it.send_replace(()))
                    }
                    Some(_) => {}
                    // Changes were lost, and may have been anywhere.
                    None => folders.values().for_each(|folder| folder.send_replace(())),
                }
            }
        }
    }
}

impl Changes {
    pub async fn next(&mut self) {
        match &mut self.0 {
            Some((changes, _)) => drop(changes.changed().await),
            None => tokio::time::sleep(LOOK_EVERY).await,
        }
    }
}

impl Drop for Watching {
    /// A retry may be watching the same folder already.
    fn drop(&mut self) {
        let Self(watcher, id) = self;
        let mut folders = lock(&watcher.folders);
        if folders.get(id).is_some_and(|folder| folder.receiver_count() == 0) {
            folders.remove(id);
            watcher.watch.remove(*id);
        }
    }
}
