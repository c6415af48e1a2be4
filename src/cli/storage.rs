//! `prune`, `export` and `import`.

use std::path::Path;
use std::time::Duration;

use super::console::Exit;
use super::{Shell, millis};
use crate::api::Operation;
use crate::api::storage::{Folder, Prune, Transferred};
use crate::error::{Context, Result};

impl Shell {
    pub(super) fn prune(
        &mut self,
        runs: &[String],
        older_than: Option<Duration>,
        preserve_artifacts: bool,
    ) -> Exit {
        let runs = runs.iter().map(|run| self.pin(run)).collect::<Result<_>>()?;
        let pruned = self.client.call(&Prune {
            runs,
            older_than_ms: older_than.map(millis),
            preserve_artifacts,
        })?;
        pruned.warnings.iter().for_each(|warning| self.console.warn(warning));
        self.console.show(&pruned).map(|()| 0)
    }

    pub(super) fn transfer<O: Operation<Reply = Transferred>>(
        &mut self,
        dir: &Path,
        request: impl FnOnce(Folder) -> O,
    ) -> Exit {
        let dir =
            std::path::absolute(dir).context(format_args!("locate {}", dir.display()))?.into();
        let user_home = std::env::var_os("HOME").map(Into::into);
        let transferred = self.client.call(&request(Folder { dir, user_home }))?;
        transferred.warnings.iter().for_each(|warning| self.console.warn(warning));
        self.console.show(&transferred).map(|()| 0)
    }
}
