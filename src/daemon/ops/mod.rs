//! The daemon's side of each operation in the table.

mod admin;
mod events;
mod files;
mod logs;
mod matching;
mod recipes;
mod replay;
mod result_tail;
mod retry;
mod runs;
mod spawn;
mod start;
mod status;
mod storage;
mod transcript;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Daemon;
use super::connection::{Request, Responder};
use crate::api::{Operation, operations, rpc};
use crate::core::record::Caller;
use crate::error::{Code, Error, Result, nearest};

const LONGEST_NAME: usize = 128;

/// What lasts as long as a client's connection.
pub struct Connected {
    daemon: Arc<Daemon>,
    reading: events::Reading,
}

/// One request's view of the daemon.
#[derive(Clone)]
struct Call {
    daemon: Arc<Daemon>,
    caller: Caller,
    reading: events::Reading,
}

trait Serve: Operation {
    /// Dropped if the client goes away, so whatever must be finished is [`detached`].
    fn serve(self, call: Call) -> impl Future<Output = Result<Self::Reply>> + Send;
}

impl Connected {
    pub fn new(daemon: Arc<Daemon>) -> Arc<Self> {
        Arc::new(Self { daemon, reading: events::Reading::default() })
    }

    async fn perform<O: Serve>(&self, request: Request) -> Vec<u8> {
        let params = request.params.as_deref().map_or("{}", |params| params.get());
        let operation = match serde_json::from_str::<O>(params) {
            Ok(operation) => operation,
            Err(cause) => {
                let error = Error::new(
                    Code::InvalidRequest,
                    format!("bad params for `{}`: {cause}", O::METHOD),
                );
                return rpc::fault(request.id, rpc::INVALID_PARAMS, error);
            }
        };
        let caller = match request.session {
            Some(id) => check_name("session id", &id).map(|()| Caller::Session(id.into())),
            None => Ok(Caller::Operator),
        };
        let outcome = async {
            operation
                .serve(Call {
                    daemon: self.daemon.clone(),
                    caller: caller?,
                    reading: self.reading.clone(),
                })
                .await
        };
        let outcome = outcome.await;
        tracing::debug!(method = O::METHOD, refusal = ?outcome.as_ref().err().map(|error| error.code));
        rpc::answer(request.id, outcome)
    }
}

impl Responder for Connected {
    async fn respond(self: Arc<Self>, request: Request) -> Vec<u8> {
        macro_rules! dispatch {
            ($($method:literal: $request:ty => $reply:ty,)*) => {
                match &*request.method {
                    $($method => Box::pin(self.perform::<$request>(request)).await,)*
                    other => unknown_method(request.id.clone(), other, &[$($method),*]),
                }
            };
        }
        operations!(dispatch)
    }
}

fn unknown_method(id: Value, method: &str, known: &[&str]) -> Vec<u8> {
    let hint = match nearest(method, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "the daemon may be older than its client: actorctl daemon stop --restart".into(),
    };
    let error = Error::new(Code::InvalidRequest, format!("the daemon has no operation `{method}`"));
    rpc::fault(id, rpc::METHOD_NOT_FOUND, error.hint(hint))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

fn check_name(kind: &str, name: &str) -> Result<()> {
    if (1..=LONGEST_NAME).contains(&name.len())
        && name.chars().all(is_name_char)
        && name != "."
        && name != ".."
    {
        return Ok(());
    }
    let shown = crate::redact::shorten(name, 60);
    Err(Error::new(Code::InvalidRequest, format!("`{shown}` cannot be a {kind}"))
        .hint(format!("use up to {LONGEST_NAME} letters, digits, `_`, `.` and `-`")))
}

/// Runs work that must be finished even if its client goes away.
async fn detached<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    tokio::spawn(work).await.expect("a panic aborts, and the runtime is never dropped")
}

/// `None` if the time ran out.
async fn within<T>(timeout_ms: Option<u64>, work: impl Future<Output = T>) -> Option<T> {
    match timeout_ms {
        Some(ms) => tokio::time::timeout(Duration::from_millis(ms), work).await.ok(),
        None => Some(work.await),
    }
}
