//! Operations on leases. The home has one table of them, which all sessions share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::event::Event;
use crate::core::lease::event::Lease;
use crate::core::record::{Instance, Seq, timestamp};

/// Refused while the resource is held, even by the same owner, or others are waiting for it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcquireLease {
    pub resource: String,
    /// By default, the caller's address.
    pub owner: Option<String>,
    /// By default, ten minutes.
    pub ttl_ms: Option<u64>,
    /// How long to wait in line. A waiter that hangs up leaves the line.
    pub wait_ms: Option<u64>,
    /// A fresh ULID from the client. Sent again, the request keeps its place and its grant.
    pub request: Option<Instance>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    pub resource: String,
    /// By default, the caller's address.
    pub owner: Option<String>,
    /// Refuse unless the lease is this very one.
    pub token: Option<Seq>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RenewLease {
    #[serde(flatten)]
    pub held: Held,
    /// By default, as long as before.
    pub ttl_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseLease(pub Held);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub resource: String,
    pub owner: String,
    /// The fencing token: higher than that of every earlier lease.
    pub token: Seq,
    /// Null once it has been released. A restart of the daemon can only make it later.
    pub expires_at: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListLeases {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Leases {
    pub leases: Vec<ListedLease>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedLease {
    #[serde(flatten)]
    pub grant: Grant,
    pub waiters: usize,
}

/// For the process of a locker's run: deals with the messages in its mailbox, and replies when its
/// table has changed since `since`, or it has been told to stop.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServeLocker {
    pub lease_ms: u64,
    /// Without it, the reply comes at once.
    pub since: Option<Seq>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LockerState {
    pub stopped: bool,
    pub journal: Vec<Event>,
    pub cursor: Seq,
    /// The first thousand tasks.
    pub queue: Vec<Value>,
    pub queue_depth: u64,
    pub leases: Vec<Value>,
}

impl Grant {
    /// `since_wall_ms` is when its term began, unless it has been released.
    pub fn of(lease: &Lease, since_wall_ms: Option<u64>) -> Self {
        Self {
            resource: lease.resources.concat(),
            owner: lease.holder.owner.clone(),
            token: lease.token,
            expires_at: since_wall_ms.map(|since| timestamp(since.saturating_add(lease.term_ms))),
        }
    }
}
