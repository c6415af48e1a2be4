//! One client's connection: lines in, lines out. A client that stops reading stalls only itself.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use crate::api::rpc;
use crate::error::{Code, Error};
use crate::os;

/// Past this many unanswered requests, a connection is not read.
const MOST_IN_FLIGHT: usize = 256;

pub type Request = rpc::Request<'static, Box<RawValue>>;

pub trait Responder: Send + Sync + 'static {
    /// The reply, as a line.
    fn respond(self: Arc<Self>, request: Request) -> impl Future<Output = Vec<u8>> + Send;
}

/// Requests still unanswered when the client goes are dropped.
pub async fn serve(mut stream: UnixStream, responder: Arc<impl Responder>) {
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader).take(0);
    let mut line = Vec::new();
    let mut in_flight = JoinSet::new();
    let mut is_reading = true;
    loop {
        reader.set_limit((rpc::LONGEST_REQUEST - line.len()) as u64);
        let reply = tokio::select! {
            biased;
            Some(Ok(reply)) = in_flight.join_next() => reply,
            read = reader.read_until(b'\n', &mut line), if is_reading && in_flight.len() < MOST_IN_FLIGHT => {
                let line = std::mem::take(&mut line);
                is_reading = read.is_ok() && line.ends_with(b"\n");
                if !is_reading && os::socket::has_hung_up(writer.as_ref()) {
                    return;
                }
                match serde_json::from_slice::<Request>(&line) {
                    Ok(request) => {
                        in_flight.spawn(responder.clone().respond(request));
                        continue;
                    }
                    Err(_) if line.trim_ascii().is_empty() => continue,
                    Err(_) if line.len() == rpc::LONGEST_REQUEST => rpc::answer(Value::Null, Err::<(), _>(rpc::too_long())),
                    Err(cause) => {
                        let error = Error::new(Code::InvalidRequest, format!("not a JSON-RPC 2.0 request: {cause}"));
                        rpc::fault(Value::Null, rpc::PARSE_ERROR, error)
                    }
                }
            }
            else => return,
        };
        if writer.write_all(&reply).await.is_err() {
            return;
        }
    }
}
