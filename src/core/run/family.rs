//! Runs that were spawned from inside runs, and recipes that allow only one live run.

use super::event::{Launch, Origin, Setting, Stop};
use super::state::Run;
use super::{DEFAULT_GRACE_MS, Happening, Runs};
use crate::core::Command;
use crate::core::record::{Cause, Instance};
use crate::error::{Code, Error, Result};

/// The limits on runs within runs.
#[derive(Clone, Copy, Debug)]
pub struct Nesting {
    /// Runs in one chain, counting the first.
    pub depth: usize,
    /// Live runs below one root.
    pub live: usize,
}

impl Runs {
    /// Returns the live run that a singleton's spawn stands for, if it `may_share` one.
    pub(super) fn admit(
        &self,
        launch: &Launch,
        nesting: Nesting,
        may_share: bool,
    ) -> Result<Option<Instance>> {
        self.check_nesting(launch.ancestors(), nesting)?;
        if !launch.settings.contains(&Setting::Singleton) {
            return Ok(None);
        }
        let is_rival = |run: &&Run| {
            run.launch.settings.contains(&Setting::Singleton)
                && identity(&run.launch) == identity(launch)
        };
        let Some(rival) = self.iter().find(is_rival) else { return Ok(None) };
        let values =
            |launch: &Launch| serde_json::from_str::<serde_json::Value>(&launch.values).ok();
        let (id, what) = (&rival.header.id, &rival.header.title);
        let obstacle = match rival {
            _ if rival.header.owner != launch.owner => "under another owner".into(),
            _ if values(&rival.launch) != values(launch) && rival.launch.plan != launch.plan => {
                format!("as `{id}`, with other values")
            }
            _ if launch.settings.contains(&Setting::Keep) && !rival.header.outlives_session => {
                format!("as `{id}`, without --keep")
            }
            _ if !may_share => format!("as `{id}`"),
            _ if rival.stopping.is_some() => format!("as `{id}`, which is stopping"),
            _ => return Ok(Some(rival.header.instance)),
        };
        Err(Error::new(
            Code::SingletonRunning,
            format!("`{what}` is a singleton, and is running {obstacle}"),
        )
        .hint("use that run, or wait until it has ended"))
    }

    fn check_nesting(&self, ancestors: &[Instance], nesting: Nesting) -> Result<()> {
        let Some(root) = ancestors.first() else { return Ok(()) };
        let mut live = ancestors.iter().filter_map(|&ancestor| self.get(ancestor));
        if let Some(stopping) =
            live.find(|run| run.stopping.is_some_and(|it| it.why != Stop::Finished))
        {
            let message =
                format!("run `{}` is stopping, so nothing within it may spawn", stopping.header.id);
            return Err(Error::new(Code::RunEnded, message));
        }
        let exceeded = |message| {
            Err(Error::new(Code::LimitExceeded, message).hint("is a recipe spawning itself?"))
        };
        if ancestors.len() >= nesting.depth {
            return exceeded(format!(
                "runs are nested {} deep, which is the limit (limits.run_depth)",
                nesting.depth
            ));
        }
        if self.iter().filter(|run| run.header.ancestors.first() == Some(root)).count()
            >= nesting.live
        {
            return exceeded(format!(
                "{} runs are live under one root, which is the limit (limits.runs_per_root)",
                nesting.live
            ));
        }
        Ok(())
    }

    /// Kills every live run that descends from `ancestor`, through ended ones too.
    pub fn kill_descendants(
        &self,
        ancestor: Instance,
        grace_ms: Option<u64>,
    ) -> impl Iterator<Item = Command> {
        let descendants = self.iter().filter(move |run| run.header.ancestors.contains(&ancestor));
        let kill = Happening::Kill { grace_ms: grace_ms.unwrap_or(DEFAULT_GRACE_MS) };
        descendants.map(move |run| kill.clone().to(&run.header, Cause::Runtime))
    }
}

fn identity(launch: &Launch) -> Option<&str> {
    match &launch.origin {
        Origin::Recipe { name: text, .. } | Origin::Template { text, .. } => Some(text),
        Origin::Command => None,
    }
}
