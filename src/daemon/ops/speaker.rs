//! Who a request is from: a session, a run's process, or the operator.

use crate::api::rpc::Identity;
use crate::core::address::{Address, check_name};
use crate::core::mail::route::{Actor, Speaker};
use crate::core::record::Caller;
use crate::core::run::{Summary, rows};
use crate::daemon::Daemon;
use crate::error::Result;

impl Daemon {
    /// An actor beats a session, unless this home has no such run.
    pub(super) fn speaker(&self, identity: Identity) -> Result<Speaker> {
        let address = identity.actor.as_deref().map(str::parse).transpose()?;
        let (id, branch) = match address {
            Some(Address::Run(id)) => (Some(id), None),
            Some(Address::Branch { run, branch }) => (Some(run), Some(branch)),
            _ => (None, None),
        };
        if let Some(run) = id.map(|id| self.actor_s_run(&id, &identity)).transpose()?.flatten() {
            let actor = Actor { run: run.header.instance, id: run.header.id.clone(), branch };
            return Ok(Speaker { caller: run.header.owner.clone(), actor: Some(actor) });
        }
        let session = identity.session.map(|id| check_name("session id", &id)).transpose()?;
        Ok(Speaker { caller: session.map_or(Caller::Operator, Caller::Session), actor: None })
    }

    /// By its instance if that fits, as its id may have gone to a later run.
    fn actor_s_run(&self, id: &str, identity: &Identity) -> Result<Option<Summary>> {
        let is_it = |run: &Summary| run.header.id == id;
        if let Some(live) = identity
            .instance
            .and_then(|instance| self.board.get(instance))
            .map(|run| run.now())
            .filter(is_it)
        {
            return Ok(Some(live));
        }
        let snapshot = self.store.read()?;
        match identity.instance.map(|instance| rows::get(&snapshot, instance)).transpose()? {
            Some(Some(ended)) if is_it(&ended) => Ok(Some(ended)),
            // Its run has been pruned, and whoever has that id now is a stranger.
            Some(None) => Ok(None),
            _ => rows::named(&snapshot, id),
        }
    }
}
