//! The warden: it holds the home's lock and socket, and restarts the daemon. Nothing more.
//!
//! Because the socket stays open, clients queue up during a restart instead of failing.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::{Farewell, diagnostics};
use crate::home::{FileId, Home};
use crate::os;
use crate::role::Role;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A daemon that lived this long did not fail at starting.
const STEADY: Duration = Duration::from_secs(5);

const SIGKILL: i32 = 9;

pub fn serve(home: &Home, installed: &Path) -> io::Result<()> {
    os::detach()?;
    os::set_umask(0o077);
    os::set_process_name(c"actorctl-warden")?;
    diagnostics::start(home);
    let mut listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let lock = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let lock_id = FileId::of(&lock.metadata()?);

    let mut pause = SHORTEST_PAUSE;
    let mut falls_back = false;
    loop {
        let started = Instant::now();
        // From the installed path, so that a restart picks up an upgrade. If what is there is gone
        // or broken, live runs still need a daemon.
        let binary =
            if std::mem::take(&mut falls_back) { os::OWN_BINARY.as_ref() } else { installed };
        let mut daemon = Role::Daemon.command(binary, installed, home);
        let status =
            daemon.stdin(OwnedFd::from(listener.try_clone()?)).stdout(lock.try_clone()?).status();
        drop(daemon);
        // Not ours any more: the home was deleted, and perhaps made anew.
        if FileId::at(&home.lock()) != Some(lock_id) {
            return Ok(());
        }
        match status
            .as_ref()
            .map(|status| (status.code().and_then(Farewell::from_code), status.signal()))
        {
            Ok((Some(Farewell::Stop), _)) => return Ok(()),
            Ok((Some(Farewell::Restart), _)) => {}
            Ok((_, signal)) if signal == Some(SIGKILL) || started.elapsed() > STEADY => {
                tracing::warn!(?status, "the daemon died");
                pause = SHORTEST_PAUSE;
                std::thread::sleep(pause);
            }
            _ => {
                tracing::error!(?status, ?pause, "the daemon failed soon after its start");
                falls_back = binary == installed;
                turn_away_callers(&listener)?;
                std::thread::sleep(pause);
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        if !home.socket().exists() {
            listener = os::socket::bind(&home.socket())?;
        }
    }
}

/// So that they can give up, instead of waiting for a daemon that may never come.
fn turn_away_callers(listener: &UnixListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    while listener.accept().is_ok() {}
    Ok(())
}
