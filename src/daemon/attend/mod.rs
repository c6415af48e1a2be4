//! What the daemon does for a live run besides ordering its steps. Each is a task that lasts as
//! long as the run's link, and that a new daemon can simply start again.

mod communication;
mod fifo;
mod folders;
mod outbox;
mod vigil;

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;

pub use self::folders::Folders;
use self::outbox::Outbox;
use super::Daemon;
use super::board::LiveRun;

pub struct Attendants {
    _tasks: JoinSet<()>,
    outbox: Option<Arc<Mutex<Outbox>>>,
}

impl Attendants {
    /// Returns once the files that a first step may read are there.
    pub async fn start(daemon: &Arc<Daemon>, run: &Arc<LiveRun>) -> Self {
        let (header, mut tasks) = (run.now().header, JoinSet::new());
        if let Some(limit_ms) = header.idle_limit_ms {
            tasks.spawn(vigil::report_silence(daemon.clone(), run.clone(), limit_ms));
        }
        if header.retires_after_children {
            tasks.spawn(vigil::retire_after_children(daemon.clone(), run.clone()));
        }
        if !header.sees_state_dir {
            return Self { _tasks: tasks, outbox: None };
        }
        daemon.write_communication(header.instance).await;
        let changes = daemon.folders.watch(&daemon.home.state_dir(header.instance));
        let outbox = Arc::new(Mutex::new(Outbox::new(daemon.clone(), run.clone())));
        tasks.spawn(outbox::follow(outbox.clone(), changes.clone()));
        tasks.spawn(fifo::feed(daemon.clone(), header.instance, changes));
        Self { _tasks: tasks, outbox: Some(outbox) }
    }

    /// So that what a script wrote before its end is in the log before that end is.
    pub async fn catch_up(&self) {
        if let Some(outbox) = &self.outbox {
            outbox.lock().await.drain().await;
        }
    }
}
