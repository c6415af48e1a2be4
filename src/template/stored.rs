//! What the log keeps beside a plan. The fields of these types are frozen.

use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

/// A recipe file as it was when a run was started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Absolute, or under `<packaged>`.
    pub path: Bytes,
    pub text: String,
}

/// A file that a run says it will produce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// Absolute.
    pub path: String,
    pub kind: Option<String>,
    pub media_type: Option<String>,
    pub required: bool,
}
