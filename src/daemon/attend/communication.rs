//! `communication.json`: a run's room and contacts, for scripts that read files.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use tempfile::NamedTempFile;

use crate::core::address::Address;
use crate::core::record::Instance;
use crate::daemon::board::lock;
use crate::daemon::ops::talk::{communication, roster};
use crate::daemon::{Daemon, blocking};
use crate::error::{Context, Result};
use crate::home::create_private_dir;

const FILE: &str = "communication.json";

/// Each branch's file lists all the others, so in a larger room only the run's is kept.
const MOST_BRANCH_FILES: usize = 64;

impl Daemon {
    /// For a live run that can see its state directory. They are conveniences, so failing is no refusal.
    pub(in crate::daemon) async fn write_communication(self: &Arc<Self>, run: Instance) {
        let Some(run) =
            self.board.get(run).map(|run| run.now().header).filter(|run| run.sees_state_dir)
        else {
            return;
        };
        let daemon = self.clone();
        let write = move || {
            // With the lock held from the reading on, an older roster never replaces a newer one.
            let (_placing, snapshot) = (lock(&daemon.result_files), daemon.store.read()?);
            let (roster, state_dir) =
                (roster(&snapshot, &run)?, daemon.home.state_dir(run.instance));
            replace(&state_dir, &communication(&snapshot, &run, &roster, None)?)?;
            for member in
                roster.members.iter().filter(|_| roster.members.len() <= MOST_BRANCH_FILES)
            {
                if let Ok(Address::Branch { branch, .. }) = member.address.parse() {
                    replace(
                        &state_dir.join("branches").join(&branch),
                        &communication(&snapshot, &run, &roster, Some(&branch))?,
                    )?;
                }
            }
            Ok::<_, crate::error::Error>(())
        };
        if let Err(error) = blocking(write).await {
            tracing::warn!(%error, "{FILE} was not written");
        }
    }
}

fn replace(folder: &Path, content: &impl serde::Serialize) -> Result<()> {
    let write = || -> std::io::Result<()> {
        create_private_dir(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec_pretty(content)?)?;
        Ok(file.persist(folder.join(FILE)).map(drop)?)
    };
    write().context(format_args!("write in {}", folder.display()))
}
