//! The daemon: one for each home, and the only writer of its store.
//!
//! Start-up is recovery. What remains to be done follows from the live runs' state, so there is no
//! separate path for coming back after a crash.

mod board;
mod connection;
mod diagnostics;
pub mod engine;
mod keepers;
mod link;
mod ops;
mod stdin;
pub mod warden;
mod writer;

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::board::Board;
use self::connection::{Request, Responder};
use self::keepers::{Keeper, Keepers};
use self::link::Link;
use self::writer::{Chore, Writer};
use crate::api::admin::{DaemonStatus, StopDaemon, VERSION};
use crate::api::{Operation, rpc};
use crate::core::run::Action;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::os::{self, Removals, process};
use crate::store::Store;

/// How long a daemon that is stopping lets clients collect their last replies.
const LAST_CALL: Duration = Duration::from_millis(250);

/// How long `rm -r` is given to finish before we look at what it has left.
const REMOVAL_SETTLES: Duration = Duration::from_millis(100);

/// How long a daemon that cannot open its store explains that to callers before it exits.
const REFUSING: Duration = Duration::from_millis(500);

/// What the daemon's exit code asks of the warden. Any other is a failure, to be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    Stop = 0,
    Restart = 75,
}

struct Daemon {
    home: Home,
    /// Where the user put the binary.
    installed: PathBuf,
    store: Arc<Store>,
    board: Arc<Board>,
    writer: Writer,
    keepers: Arc<Keepers>,
    farewell: watch::Sender<Option<Farewell>>,
    /// Each link holds a receiver, so this closes when the last of them is done.
    links: watch::Sender<()>,
}

/// Tells a file from another that has taken its name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId(u64, u64);

/// Its stdin is the listening socket.
pub fn serve(home: Home, installed: PathBuf) -> io::Result<Farewell> {
    os::set_process_name(c"actorctl-daemon")?;
    os::set_open_files_limit(u64::MAX)?;
    diagnostics::start(&home);
    tracing::info!(pid = std::process::id(), version = VERSION, "starting");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let listener =
            std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        match Daemon::open(home, installed) {
            Ok(daemon) => Ok(daemon.serve(listener).await),
            Err(error) => refuse(listener, error).await,
        }
    });
    // Exit with the clients' connections open: their end tells them that the daemon is gone.
    std::mem::forget(runtime);
    outcome.inspect_err(|error| tracing::error!(%error, "cannot serve"))
}

impl Daemon {
    fn open(home: Home, installed: PathBuf) -> Result<Arc<Self>> {
        let store = Arc::new(Store::open(&home.log())?);
        let board = Arc::new(Board::default());
        // Before any decision, so that no step is ordered from a keeper that a reboot has taken.
        let writer = Writer::start(store.clone(), board.clone(), |board| {
            let runs = board.all().into_iter().map(|run| run.now().header);
            let lost = runs.filter(|run| !process::is_this_boot(run.keeper));
            lost.map(|run| link::command(run.instance, Action::KeeperLost)).collect()
        })?;
        Ok(Arc::new(Self {
            keepers: Keepers::new(home.clone(), installed.clone()),
            home,
            installed,
            store,
            board,
            writer,
            farewell: watch::Sender::default(),
            links: watch::Sender::default(),
        }))
    }

    async fn serve(self: Arc<Self>, listener: UnixListener) -> Farewell {
        self.dismiss_unnamed_keepers();
        tokio::spawn(self.clone().watch_home());
        let clients = watch::Sender::new(());
        let mut farewells = self.farewell.subscribe();
        let farewell = loop {
            tokio::select! {
                biased;
                () = self.writer.recovered.notified() => self.link_runs(),
                Ok(()) = farewells.changed() => break farewells.borrow().unwrap_or(Farewell::Stop),
                stream = accept(&listener) => {
                    let (client, caller) = (clients.subscribe(), ops::Connected::new(self.clone()));
                    tokio::spawn(async move {
                        connection::serve(stream, caller).await;
                        drop(client);
                    });
                }
            }
        };
        tracing::info!(?farewell, "stopping");
        if farewell == Farewell::Stop {
            let _ =
                timeout(LAST_CALL, async { tokio::join!(clients.closed(), self.links.closed()) })
                    .await;
        } else {
            tokio::task::yield_now().await;
        }
        let _ = timeout(LAST_CALL, self.keepers.release_spares()).await;
        if let Err(error) = self.store.close() {
            tracing::warn!(%error, "cannot close the log");
        }
        farewell
    }

    fn link_runs(self: &Arc<Self>) {
        for link in self.board.all().into_iter().filter_map(|run| Link::claim(self, run)) {
            tokio::spawn(link.serve(None));
        }
    }

    /// A crash can leave a keeper whose spawn was never committed, or whose run has ended.
    fn dismiss_unnamed_keepers(&self) {
        let runs = self.board.all().into_iter().map(|run| run.now().header.keeper);
        let named: HashSet<_> = runs
            .filter(|&id| process::is_alive(id))
            .map(|id| self.home.keeper_socket(id.pid))
            .collect();
        let sockets = fs::read_dir(self.home.keepers()).into_iter().flatten().flatten();
        for socket in sockets.map(|entry| entry.path()).filter(|socket| !named.contains(socket)) {
            // Not in a task: a new keeper of ours could take the name before that ran.
            match os::socket::connect(&socket) {
                Ok(stream) => {
                    let keepers = self.keepers.clone();
                    tokio::spawn(async move {
                        if let Ok(keeper) = Keeper::resume(stream).await {
                            keepers.take_back(keeper).await;
                        }
                    });
                }
                Err(_) => drop(fs::remove_file(socket)),
            }
        }
    }

    /// Ends the daemon when its home is deleted. The keepers then end their runs.
    async fn watch_home(self: Arc<Self>) {
        let home = self.home.clone();
        match blocking(move || await_removal(&home)).await {
            Ok(farewell) => {
                let _ = self.writer.chore(Chore::Close).await;
                self.farewell.send_replace(Some(farewell));
            }
            Err(error) => tracing::warn!(%error, "cannot watch the home"),
        }
    }
}

/// Without its log there is no home. A socket is something that the warden can make again.
fn await_removal(home: &Home) -> io::Result<Farewell> {
    let vital = [(home.log(), Farewell::Stop), (home.socket(), Farewell::Restart)];
    let vital = vital.map(|(path, farewell)| (FileId::at(&path), path, farewell));
    let removals = Removals::from_folder(home.path());
    loop {
        let mut gone = vital.iter().filter(|(id, path, _)| id.is_none() || FileId::at(path) != *id);
        if let Some((.., farewell)) = gone.next() {
            return Ok(*farewell);
        }
        removals.as_ref().map_err(io::Error::kind)?.wait()?;
        std::thread::sleep(REMOVAL_SETTLES);
    }
}

async fn accept(listener: &UnixListener) -> tokio::net::UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely. Some will come free.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Runs work that reads files or history, or that may take long, off the daemon's one thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .expect("a panic aborts, and the runtime is never dropped")
}

/// Answers every request with the reason that there is no daemon to speak of.
struct Refusal {
    error: Error,
    stop: watch::Sender<bool>,
}

impl Responder for Refusal {
    async fn respond(self: Arc<Self>, request: Request) -> Vec<u8> {
        if request.method != StopDaemon::METHOD {
            return rpc::answer(request.id, Err::<(), _>(self.error.clone()));
        }
        self.stop.send_replace(true);
        rpc::answer(request.id, Ok(DaemonStatus::of_this_process(0)))
    }
}

async fn refuse(listener: UnixListener, error: Error) -> io::Result<Farewell> {
    tracing::error!(%error, "cannot open the log");
    let refusal = Arc::new(Refusal { error, stop: watch::Sender::default() });
    let _ = timeout(REFUSING, async {
        loop {
            tokio::spawn(connection::serve(accept(&listener).await, refusal.clone()));
        }
    })
    .await;
    // A disk may heal, and runs may be waiting for it. Anything else needs a person.
    if refusal.error.code == Code::Storage && !*refusal.stop.borrow() {
        return Err(io::Error::other(refusal.error.clone()));
    }
    Ok(Farewell::Stop)
}

impl Farewell {
    fn from_code(code: i32) -> Option<Self> {
        [Self::Stop, Self::Restart].into_iter().find(|&farewell| farewell as i32 == code)
    }
}

impl FileId {
    fn of(file: &Metadata) -> Self {
        Self(file.dev(), file.ino())
    }

    fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }
}
