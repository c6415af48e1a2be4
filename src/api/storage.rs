//! Operations on what the home keeps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::core::record::Instance;

/// Moves a finished run's state directory aside. Pruning by age passes it over from then on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub run: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Archived {
    pub run: String,
    pub archive_dir: String,
}

/// Deletes finished runs: those named, those of an age, or with both, the named ones of that age.
/// If one of those named is live, nothing is deleted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prune {
    #[serde(default)]
    pub runs: Vec<String>,
    pub older_than_ms: Option<u64>,
    /// Copy their declared artifacts out first.
    #[serde(default)]
    pub preserve_artifacts: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub pruned: Vec<PrunedRun>,
    pub preserved_artifacts: Vec<Preserved>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PrunedRun {
    pub run: String,
    pub run_instance_id: Instance,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preserved {
    pub run: String,
    pub name: String,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compact {}

/// The length of the log's file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compacted {
    pub bytes_before: u64,
    pub bytes_after: u64,
}

/// Writes the whole home to a folder that is new or empty. No run may be live.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {
    #[serde(flatten)]
    pub folder: Folder,
}

/// Fills a home that has no history from an export that has not been altered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    #[serde(flatten)]
    pub folder: Folder,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Folder {
    /// Absolute.
    pub dir: Bytes,
    /// What `~/` stands for in `recipe_root`.
    pub user_home: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Transferred {
    pub events: u64,
    pub files: usize,
    /// The same as `replay` gives.
    pub digest: String,
    pub warnings: Vec<String>,
}
