//! Running a command under a lease, so that none of it goes on once the lease is gone.
//!
//! The holder renews, and its child, the guard, runs the command. Each adopts orphans, so if either
//! is killed outright, the other ends what is left.

use std::ffi::OsString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::api::client::Client;
use crate::api::lease::{Held, RenewLease};
use crate::core::run::DEFAULT_GRACE_MS;
use crate::error::{Code, Context, Error, Result};
use crate::home::var;
use crate::keeper::purge::{Purge, descendants};
use crate::os::process::Process;
use crate::os::spawn::{Death, Reaped, ask_to_end, reap, spawn_dependent};
use crate::os::{self, Heard};

/// Tells the command which lease it is running under.
const TOKEN_VARIABLE: &str = "ACTORCTL_LEASE_TOKEN";

enum News {
    Signal(Heard),
    Lost(Error),
}

pub fn lost(error: Error) -> Error {
    if error.code == Code::NotHolder {
        error.within("the lease was lost while the command ran")
    } else {
        error
    }
}

/// Runs the program while renewing the lease, and returns its code as a shell would show it.
pub fn hold(client: Client, held: &Held, ttl: Duration, program: &[OsString]) -> Result<u8> {
    let (tell, news) = mpsc::channel();
    let signals = tell.clone();
    os::supervise_children(move |signal| drop(signals.send(News::Signal(signal))))
        .context("listen for signals")?;
    let argv = [&[os::OWN_BINARY, "builtin", "guard", "--"].map(OsString::from), program].concat();
    let token = (TOKEN_VARIABLE, held.token.unwrap_or(0).to_string());
    let guard = spawn_dependent(&argv, Some(token)).context("start the command's guard")?;
    let (renewing, stop) = mpsc::channel::<()>();
    let renewal = RenewLease { held: held.clone(), ttl_ms: None };
    std::thread::spawn(move || {
        renew(client, &renewal, ttl / 3, &stop).map_err(|error| tell.send(News::Lost(error)))
    });

    let mut loss = None;
    let code = news.iter().find_map(|news| {
        match news {
            News::Signal(Heard::ChildExit) => return collect(guard),
            News::Signal(Heard::Termination) => {}
            News::Lost(error) => loss = Some(lost(error)),
        }
        ask_to_end(guard);
        None
    });
    end_descendants(guard, loss.is_some());
    drop(renewing);
    loss.map_or(Ok(code.unwrap_or(1)), Err)
}

/// Runs the program until it ends or we are asked to, as we are when the holder dies.
pub fn guard(program: &[OsString]) -> Result<u8> {
    let (tell, signals) = mpsc::channel();
    os::supervise_children(move |signal| drop(tell.send(signal))).context("listen for signals")?;
    let child = spawn_dependent(program, None)
        .context(format_args!("start `{}`", program[0].to_string_lossy()))?;
    let code = signals
        .iter()
        .take_while(|signal| matches!(signal, Heard::ChildExit))
        .find_map(|_| collect(child));
    Ok(code.or(end_descendants(child, code.is_none())).unwrap_or(1))
}

/// While no daemon answers, nobody else can be granted the lease either.
fn renew(
    mut client: Client,
    renewal: &RenewLease,
    every: Duration,
    stop: &mpsc::Receiver<()>,
) -> Result<()> {
    while stop.recv_timeout(every) == Err(RecvTimeoutError::Timeout) {
        match client.call(renewal) {
            Err(error) if error.code == Code::NotHolder => return Err(error),
            Err(_) => client = client.twin(),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Reaps whatever has died, and returns the code of `child` if it is among them.
fn collect(child: u32) -> Option<u8> {
    let mut code = None;
    while let Ok(Reaped::Child { pid, death }) = reap() {
        code = code.or((pid == child).then_some(match death {
            Death::Code(code) => code,
            Death::Signal(signal) => 128 + signal,
        }));
    }
    code
}

/// A command that ends by itself may leave a service in a session of its own. One that `is_cut_short`
/// may not, apart from a daemon of ours that it has started, and that daemon's runs.
fn end_descendants(child: u32, is_cut_short: bool) -> Option<u8> {
    let (session, step) =
        (Process::current().map(|own| own.session), std::env::var(var::ATTEMPT).ok());
    let is_the_command_s = |process: &Process| {
        process.variable(TOKEN_VARIABLE).is_some() && process.variable(var::ATTEMPT) == step
    };
    let is_doomed = |process: &Process| {
        Some(process.session) == session
            || process.id.pid == child
            || (is_cut_short && is_the_command_s(process))
    };
    let (mut purge, mut code) = (Purge::new(DEFAULT_GRACE_MS, Instant::now()), None);
    loop {
        code = code.or(collect(child));
        if purge.press(&descendants(), is_doomed, Instant::now()) {
            return code.or(collect(child));
        }
        std::thread::sleep(purge.next_look.saturating_duration_since(Instant::now()));
    }
}
