//! `lease`.

use std::ffi::OsString;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::args::talk::Lease;
use super::console::Exit;
use super::wait::time_left;
use super::{Shell, millis};
use crate::api::client::Client;
use crate::api::fresh_id;
use crate::api::lease::{AcquireLease, Grant, Held, ListLeases, ReleaseLease, RenewLease};
use crate::core::run::DEFAULT_GRACE_MS;
use crate::error::{Code, Context, Error, Result};
use crate::keeper::purge::{Purge, descendants};
use crate::os::process::Process;
use crate::os::spawn::{Death, Reaped, reap, spawn_dependent};
use crate::os::{self, Heard};

/// Short, so that a holder that is killed outright keeps nobody waiting for long.
const HOLD_TTL: Duration = Duration::from_secs(30);

/// Tells the command which lease it is running under.
const TOKEN_VARIABLE: &str = "ACTORCTL_LEASE_TOKEN";

enum News {
    Signal(Heard),
    Lost(Error),
}

impl Shell {
    pub(super) fn lease(&mut self, command: Lease) -> Exit {
        match command {
            Lease::Ls => self.show(&ListLeases {}),
            Lease::Acquire { lease, ttl, wait } => {
                let grant = self.acquire(lease.resource, lease.owner, ttl, wait)?;
                self.console.show(&grant).map(|()| 0)
            }
            Lease::Renew { lease, ttl, token } => self.show(&RenewLease {
                held: Held { resource: lease.resource, owner: lease.owner, token },
                ttl_ms: ttl.map(millis),
            }),
            Lease::Release { lease, token } => {
                let released =
                    self.release(Held { resource: lease.resource, owner: lease.owner, token })?;
                self.console.show(&released).map(|()| 0)
            }
            Lease::Hold { lease, ttl, wait, program } => {
                let (owner, ttl) = (
                    lease.owner.unwrap_or_else(|| format!("hold-{}", std::process::id())),
                    ttl.unwrap_or(HOLD_TTL),
                );
                let Grant { resource, owner, token, .. } = self.acquire(
                    lease.resource,
                    Some(owner),
                    Some(ttl),
                    Some(wait.unwrap_or(Duration::MAX)),
                )?;
                let held = Held { resource, owner: Some(owner), token: Some(token) };
                let code = hold(self.client.twin(), &held, ttl, &program);
                let released = self.release(held);
                Ok(code.and_then(|code| released.map(|_| code).map_err(lost))?)
            }
        }
    }

    fn acquire(
        &mut self,
        resource: String,
        owner: Option<String>,
        ttl: Option<Duration>,
        wait: Option<Duration>,
    ) -> Result<Grant> {
        let (id, deadline) = (fresh_id(), wait.map(|wait| Instant::now().checked_add(wait)));
        self.client.call_with::<AcquireLease, _>(|| AcquireLease {
            resource: resource.clone(),
            owner: owner.clone(),
            ttl_ms: ttl.map(millis),
            wait_ms: deadline.map(|deadline| time_left(deadline).unwrap_or(u64::MAX)),
            request: Some(id),
        })
    }

    fn release(&mut self, held: Held) -> Result<Grant> {
        match self.client.call(&ReleaseLease(held.clone())) {
            // The daemon that went down with the request had carried it out.
            Err(error) if error.code == Code::NotHolder && self.client.has_resent() => Ok(Grant {
                resource: held.resource,
                owner: held.owner.unwrap_or_default(),
                token: held.token.unwrap_or(0),
                expires_at: None,
            }),
            released => released,
        }
    }
}

fn lost(error: Error) -> Error {
    if error.code == Code::NotHolder {
        error.within("the lease was lost while the command ran")
    } else {
        error
    }
}

/// Runs the program while renewing the lease, and returns its code as a shell would show it.
fn hold(client: Client, held: &Held, ttl: Duration, program: &[OsString]) -> Result<u8> {
    let (tell, news) = mpsc::channel();
    let signals = tell.clone();
    os::supervise_children(move |signal| drop(signals.send(News::Signal(signal))))
        .context("listen for signals")?;
    let token = (TOKEN_VARIABLE, held.token.unwrap_or(0).to_string());
    let child = spawn_dependent(program, token)
        .context(format_args!("start `{}`", program[0].to_string_lossy()))?;
    let (renewing, stop) = mpsc::channel::<()>();
    let renewal = RenewLease { held: held.clone(), ttl_ms: None };
    std::thread::spawn(move || {
        renew(client, &renewal, ttl / 3, &stop).map_err(|error| tell.send(News::Lost(error)))
    });

    let (mut code, mut loss) = (None, None);
    while code.is_none() && loss.is_none() {
        match news.recv() {
            Ok(News::Signal(Heard::ChildExit)) => code = collect(child),
            Ok(News::Lost(error)) => loss = Some(lost(error)),
            _ => break,
        }
    }
    // Whatever is left would go on without the lease.
    let code = code.or(end_descendants(child));
    drop(renewing);
    loss.map_or(Ok(code.unwrap_or(1)), Err)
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

/// Spares those that have made their own session, as a daemon that the command has started does.
fn end_descendants(child: u32) -> Option<u8> {
    let session = Process::current().map(|own| own.session);
    let (mut purge, mut code) = (Purge::new(DEFAULT_GRACE_MS, Instant::now()), None);
    loop {
        code = code.or(collect(child));
        if purge.press(
            &descendants(),
            |process| Some(process.session) == session || process.id.pid == child,
            Instant::now(),
        ) {
            return code.or(collect(child));
        }
        std::thread::sleep(purge.next_look.saturating_duration_since(Instant::now()));
    }
}
