//! The events of a locker: a table of leases, with a queue of tasks. Stored types: see
//! [`crate::core::record`].

use serde::{Deserialize, Serialize};

use crate::core::record::{Caller, Instance, Seq};

/// The run that serves a locker. `None` is the home's own, which `actorctl lease` uses.
pub type Locker = Option<Instance>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeaseEvent {
    Granted(Lease),
    /// It has a new term, and perhaps fewer resources.
    Renewed(Lease),
    /// `requeued` is its task, back in the queue.
    Ended {
        lease: Lease,
        why: End,
        requeued: Option<Task>,
    },
    Enqueued(Task),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The fencing token. It is the grant's sequence number, so it only ever rises.
    pub token: Seq,
    pub resources: Vec<String>,
    pub holder: Holder,
    pub term_ms: u64,
    pub task: Option<Task>,
    /// Tells a request that was sent again from a new one.
    pub request: Option<Instance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub owner: String,
    /// Another session cannot pass for the holder by using its name.
    pub caller: Caller,
    /// The address that asked.
    pub address: String,
    /// The lease ends when this run does.
    pub run: Option<Instance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Its place in the queue.
    pub order: Seq,
    pub id: String,
    pub resources: Vec<String>,
    /// As it was enqueued: a JSON object.
    pub json: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Released,
    Expired,
    RunEnded,
    Completed,
    Failed,
}
