//! The background roles of the one binary, and how each is started.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::home::{Home, var};

/// Sets the level of `daemon.log`. The only variable of the caller's that the daemon keeps.
pub const LOG_LEVEL: &str = "ACTORCTL_LOG";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Takes the listening socket as stdin, and the home's lock as stdout.
    Warden,
    /// Takes the same.
    Daemon,
    /// Takes a connection to the daemon as stdin.
    Keeper,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Self::Warden => "__warden",
            Self::Daemon => "__daemon",
            Self::Keeper => "__keeper",
        }
    }

    /// The role and the home that these arguments ask for, if they came from [`Self::command`].
    pub fn from_args(args: &[OsString]) -> Option<(Self, &Path)> {
        let [_, role, home] = args else { return None };
        let roles = [Self::Warden, Self::Daemon, Self::Keeper];
        Some((roles.into_iter().find(|it| role == it.argument())?, Path::new(home)))
    }

    /// `installed` is where the user put the binary, which is not always what `binary` runs.
    pub fn command(self, binary: impl AsRef<Path>, installed: &Path, home: &Home) -> Command {
        let mut command = Command::new(binary.as_ref());
        command
            .arg0(installed)
            .arg(self.argument())
            .arg(home.path())
            .env_clear()
            .env(var::HOME, home.path())
            .envs(std::env::var_os(LOG_LEVEL).map(|level| (LOG_LEVEL, level)))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}
