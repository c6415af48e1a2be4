//! A daemon that cannot open its log: it tells its callers why, and exits.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::UnixListener;

use super::connection::{self, Request, Responder};
use super::{Farewell, accept};
use crate::api::admin::{DaemonStatus, StopDaemon};
use crate::api::{Operation, rpc};
use crate::error::{Code, Error};
use crate::home::Home;

/// Long enough for the caller that started it, and short enough to see a mended home soon.
const LIFETIME: Duration = Duration::from_millis(500);

struct Refusal {
    error: Error,
    is_told_to_stop: AtomicBool,
}

impl Responder for Refusal {
    async fn respond(self: Arc<Self>, request: Request) -> Vec<u8> {
        if request.method != StopDaemon::METHOD {
            return rpc::answer(request.id, Err::<(), _>(self.error.clone()));
        }
        self.is_told_to_stop.store(true, Ordering::Relaxed);
        rpc::answer(request.id, Ok(DaemonStatus::of_this_process(0)))
    }
}

pub async fn serve(listener: UnixListener, home: &Home, error: Error) -> io::Result<Farewell> {
    tracing::error!(%error, "cannot open the log");
    let refusal = Arc::new(Refusal { error, is_told_to_stop: AtomicBool::new(false) });
    let answering = async {
        loop {
            tokio::spawn(connection::serve(accept(&listener).await, refusal.clone()));
        }
    };
    let _ = tokio::time::timeout(LIFETIME, answering).await;
    // A disk may heal and a lock come free, and runs may be waiting for that. With no run, the next
    // caller can try again as well as the warden.
    let may_pass = matches!(refusal.error.code, Code::Storage | Code::DaemonUnavailable);
    let has_keepers = home.keepers().read_dir().is_ok_and(|mut sockets| sockets.next().is_some());
    if may_pass && has_keepers && !refusal.is_told_to_stop.load(Ordering::Relaxed) {
        return Err(io::Error::other(refusal.error.clone()));
    }
    Ok(Farewell::Stop)
}
