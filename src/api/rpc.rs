//! The socket protocol: JSON-RPC 2.0, one message to a line. Replies may come out of order.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::admin::SERVER;
use crate::core::record::Instance;
use crate::error::{Code, Error, Result};
use crate::home::{Home, var};

pub const LONGEST_REQUEST: usize = 64 << 20;

pub const PARSE_ERROR: i32 = -32700;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
/// Any refusal by an operation. Its `data` says which.
pub const REFUSED: i32 = -32000;

#[derive(Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "2.0")]
    Two,
}

#[derive(Serialize, Deserialize)]
pub struct Request<'a, P> {
    pub jsonrpc: Version,
    #[serde(default)]
    pub id: Value,
    pub method: Cow<'a, str>,
    pub params: Option<P>,
    /// The fields of [`Identity`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
}

/// Who is asking. With neither an actor nor a session, the operator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub session: Option<String>,
    /// The address of a run or a branch. It beats `session`, unless the home has no such run.
    pub actor: Option<String>,
    /// That run's instance id.
    pub instance: Option<Instance>,
}

impl Identity {
    /// A session that is named outright beats the environment.
    pub fn of_this_process(home: &Home, session: Option<String>) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if session.is_some() {
            return Self { session, ..Self::default() };
        }
        let is_another_home_s =
            std::env::var_os(var::ACTOR_HOME).is_some_and(|theirs| !home.is_at(theirs.as_ref()));
        Self {
            session: variable(var::SESSION),
            actor: variable(var::ACTOR).filter(|_| !is_another_home_s),
            instance: variable(var::ATTEMPT)
                .and_then(|marker| marker.split('.').next()?.parse().ok()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Response<R> {
    pub jsonrpc: Version,
    pub id: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<R>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    /// `actorctl/VERSION`
    pub server: Cow<'static, str>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub code: i32,
    pub message: String,
    pub data: Error,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("wire types have only strings as keys");
    line.push(b'\n');
    line
}

pub fn answer(id: Value, outcome: Result<impl Serialize>) -> Vec<u8> {
    match outcome {
        Ok(result) => line(&Response {
            jsonrpc: Version::Two,
            id,
            result: Some(result),
            error: None,
            server: SERVER.into(),
        }),
        Err(error) => fault(id, REFUSED, error),
    }
}

pub fn fault(id: Value, code: i32, error: Error) -> Vec<u8> {
    let error = Some(Fault { code, message: error.message.clone(), data: error });
    line(&Response::<()> { jsonrpc: Version::Two, id, result: None, error, server: SERVER.into() })
}

pub fn too_long() -> Error {
    Error::new(
        Code::LimitExceeded,
        format!("the request is over the limit of {} MiB", LONGEST_REQUEST >> 20),
    )
    .hint("put large data in a file, and pass its path or use --stdin")
}
