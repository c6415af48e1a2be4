//! The one table of operations, and all that a face needs to call them and show their replies.
//!
//! These are wire types. They are kept apart from the stored ones, so each can change at its own
//! pace; `schema/` is generated from them.

pub mod admin;
pub mod client;
pub mod event;
pub mod output;
pub mod recipes;
pub mod rpc;
pub mod run;
pub mod schema;
pub mod status;
pub mod storage;
pub mod text;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A request. Each may be sent again after a lost connection, without harm.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const METHOD: &'static str;
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send;
}

/// Hands the table of operations to the macro `$then`.
#[macro_export]
macro_rules! operations {
    ($then:ident) => {
        $then! {
            "spawn": $crate::api::run::Spawn => $crate::api::run::Spawned,
            "retry": $crate::api::run::Retry => $crate::api::run::Spawned,
            "wait": $crate::api::run::Wait => $crate::api::run::Waited,
            "kill": $crate::api::run::Kill => $crate::api::status::RunStatus,
            "status": $crate::api::run::GetStatus => $crate::api::status::RunStatus,
            "list": $crate::api::run::List => $crate::api::run::Listing,
            "steps": $crate::api::run::GetSteps => $crate::api::run::Steps,
            "tail": $crate::api::output::GetTail => $crate::api::output::Tail,
            "output": $crate::api::output::ReadOutput => $crate::api::output::OutputPage,
            "match": $crate::api::output::AwaitMatch => $crate::api::output::Matched,
            "result": $crate::api::output::GetResult => $crate::api::output::FullResult,
            "artifacts": $crate::api::output::GetArtifacts => $crate::api::output::Artifacts,
            "files": $crate::api::output::GetFiles => $crate::api::output::StateFiles,
            "events": $crate::api::event::ReadEvents => $crate::api::event::EventPage,
            "replay": $crate::api::admin::Replay => $crate::api::admin::Replayed,
            "archive": $crate::api::storage::Archive => $crate::api::storage::Archived,
            "prune": $crate::api::storage::Prune => $crate::api::storage::Pruned,
            "compact": $crate::api::storage::Compact => $crate::api::storage::Compacted,
            "export": $crate::api::storage::Export => $crate::api::storage::Transferred,
            "import": $crate::api::storage::Import => $crate::api::storage::Transferred,
            "daemon.status": $crate::api::admin::GetDaemon => $crate::api::admin::DaemonStatus,
            "daemon.stop": $crate::api::admin::StopDaemon => $crate::api::admin::DaemonStatus,
            "recipes.list": $crate::api::recipes::ListRecipes => $crate::api::recipes::Recipes,
            "recipes.show": $crate::api::recipes::ShowRecipe => $crate::recipe::Description,
            "recipes.check": $crate::api::recipes::CheckRecipes => $crate::api::recipes::Checks,
        }
    };
}
pub use operations;

macro_rules! implement {
    ($($method:literal: $request:ty => $reply:ty,)*) => {
        $(impl Operation for $request {
            const METHOD: &'static str = $method;
            type Reply = $reply;
        })*
    };
}
operations!(implement);
