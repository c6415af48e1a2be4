//! `daemon start`, `stop` and `status`.

use std::time::Duration;

use super::Shell;
use super::args::Daemon;
use super::console::Exit;
use crate::api::admin::{DaemonStatus, GetDaemon, LiveRuns, StopDaemon};
use crate::error::{Context, Result};
use crate::os::process::await_exit;

/// Closing a large log can take a while.
const PATIENCE: Duration = Duration::from_secs(60);

impl Shell {
    pub(super) fn daemon(&mut self, command: Daemon) -> Exit {
        let status = match command {
            Daemon::Start => self.client.call(&GetDaemon {})?,
            Daemon::Status => {
                self.client.call_if_running(&GetDaemon {})?.unwrap_or(DaemonStatus::STOPPED)
            }
            Daemon::Stop { restart: true, .. } => {
                self.stop(LiveRuns::HandOver)?;
                self.client.twin().call(&GetDaemon {})?
            }
            Daemon::Stop { kill, .. } => {
                self.stop(if kill { LiveRuns::Kill } else { LiveRuns::Refuse })?;
                DaemonStatus::STOPPED
            }
        };
        self.console.show(&status).map(|()| 0)
    }

    /// Returns once the processes have gone, and with them the lock on the home.
    fn stop(&mut self, live_runs: LiveRuns) -> Result<()> {
        if self.client.finds_traces_of_a_crash()
            && self
                .client
                .twin()
                .call_if_running(&GetDaemon {})
                .is_ok_and(|status| status.is_none())
        {
            // If it cannot open its log, it can still be stopped.
            let _ = self.client.twin().call(&GetDaemon {});
        }
        let Some(last) = self.client.twin().call_if_running(&StopDaemon { live_runs })? else {
            return Ok(());
        };
        let warden = last.warden_pid.filter(|_| live_runs != LiveRuns::HandOver);
        let mut leaving = last.pid.into_iter().chain(warden);
        leaving.try_for_each(|pid| await_exit(pid, PATIENCE)).context("wait for the daemon to exit")
    }
}
