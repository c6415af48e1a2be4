//! The programs behind packaged recipes. Each runs as a step, and is a client like any other.

pub mod locker;
pub mod worker;

use std::io::Write;
use std::path::Path;

use serde::Serialize;

use crate::api::rpc;
use crate::error::{Context, Result};
use crate::home::private_file;

/// Whole or not at all, since others read it at any time.
fn replace(path: &Path, content: &impl Serialize) -> Result<()> {
    let unfinished = path.with_added_extension("new");
    let write = || {
        private_file()
            .truncate(true)
            .open(&unfinished)?
            .write_all(&serde_json::to_vec_pretty(content)?)?;
        std::fs::rename(&unfinished, path)
    };
    write().context(format_args!("write {}", path.display()))
}

fn append(path: &Path, entries: &[impl Serialize]) -> Result<()> {
    let lines: Vec<_> = entries.iter().flat_map(rpc::line).collect();
    private_file()
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(&lines))
        .context(format_args!("write {}", path.display()))
}
