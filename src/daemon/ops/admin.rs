//! Replay, and the daemon's own status and end.

use super::status::Followed;
use super::{Call, Serve};
use crate::api::admin::{
    DaemonStatus, Divergence, GetDaemon, LiveRuns, Replay, Replayed, StopDaemon,
};
use crate::core::run::DEFAULT_GRACE_MS;
use crate::daemon::writer::Chore;
use crate::daemon::{Farewell, blocking};
use crate::error::{Code, Context, Error, Result};

impl Serve for Replay {
    async fn serve(self, call: Call) -> Result<Replayed> {
        if self.rebuild {
            call.daemon.writer.chore(Chore::Rebuild).await?;
        }
        let verification = blocking(move || call.daemon.store.read()?.verify()).await?;
        Ok(Replayed {
            ok: verification.divergence.is_none(),
            events: verification.events,
            digest: verification.digest.to_string(),
            divergence: verification.divergence.map(|found| Divergence {
                seq: found.seq,
                fault: found.fault,
                repairable: found.is_repairable,
            }),
        })
    }
}

impl Serve for GetDaemon {
    async fn serve(self, call: Call) -> Result<DaemonStatus> {
        Ok(DaemonStatus::of_this_process(call.daemon.board.all().len()))
    }
}

impl Serve for StopDaemon {
    async fn serve(self, call: Call) -> Result<DaemonStatus> {
        tokio::spawn(stop(call, self.live_runs)).await.context("stop the daemon")?
    }
}

async fn stop(call: Call, live_runs: LiveRuns) -> Result<DaemonStatus> {
    let daemon = &call.daemon;
    let farewell = match live_runs {
        LiveRuns::Refuse => {
            daemon.writer.chore(Chore::CloseIfIdle).await.map(|()| Farewell::Stop)?
        }
        LiveRuns::HandOver => {
            daemon.writer.chore(Chore::Close).await.map(|()| Farewell::Restart)?
        }
        LiveRuns::Kill => {
            // Again if need be: a run may be spawned while the others are dying.
            while daemon.writer.chore(Chore::CloseIfIdle).await.is_err() {
                kill_all(&call).await?;
            }
            Farewell::Stop
        }
    };
    daemon.farewell.send_replace(Some(farewell));
    Ok(DaemonStatus::of_this_process(daemon.board.all().len()))
}

async fn kill_all(call: &Call) -> Result<()> {
    let mut runs: Vec<_> = call.daemon.board.all().into_iter().map(Followed::live).collect();
    if !runs.iter_mut().all(|run| call.caller.may_reach(&run.now().header.owner)) {
        return Err(Error::new(
            Code::SessionMismatch,
            "some live runs do not belong to this session",
        )
        .hint("only the operator, with no session set, can end them"));
    }
    for run in &mut runs {
        call.kill(run, DEFAULT_GRACE_MS).await?;
    }
    for run in &mut runs {
        run.end().await;
    }
    Ok(())
}
