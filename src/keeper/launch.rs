//! From a step's argv to a process, in the caller's surroundings.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::protocol::{Assignment, Start, Stdin};
use crate::bytes::Bytes;
use crate::core::record::Instance;
use crate::home::var;
use crate::os::{self, spawn};

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct Launcher {
    instance: Instance,
    cwd: Bytes,
    umask: u32,
    env: Vec<CString>,
}

pub struct Child {
    pub pid: u32,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl Launcher {
    pub fn new(assignment: Assignment) -> Self {
        let env = assignment.env.into_iter().filter_map(|entry| CString::new(entry.0).ok());
        Self {
            instance: assignment.instance,
            cwd: assignment.cwd,
            umask: assignment.umask,
            env: env.collect(),
        }
    }

    /// The error is what the step's stderr should say.
    pub fn launch(&self, start: &Start) -> Result<Child, String> {
        let program = start.argv.first().map(Bytes::lossy).unwrap_or_default();
        self.try_launch(start).map_err(|why| format!("actorctl: cannot start `{program}`: {why}\n"))
    }

    fn try_launch(&self, start: &Start) -> io::Result<Child> {
        // By name and for each step, as an earlier one may have replaced the folder.
        std::env::set_current_dir(self.cwd.as_path()).map_err(|cause| {
            io::Error::other(format!("cannot enter {}: {cause}", self.cwd.lossy()))
        })?;
        let stdin = match &start.stdin {
            Stdin::Null => File::open("/dev/null")?,
            Stdin::Bytes(bytes) => os::memory_file(bytes)?,
            Stdin::File { path, len } => {
                let file = File::open(path.as_path()).ok();
                let whole =
                    file.filter(|file| file.metadata().is_ok_and(|found| found.len() == *len));
                whole.ok_or_else(|| {
                    io::Error::other(format!(
                        "incomplete pipeline stdin: {} has been changed or removed",
                        path.lossy()
                    ))
                })?
            }
            Stdin::Unavailable(why) => return Err(io::Error::other(why.clone())),
        };
        let (program, mut argv) = self.command(&start.argv)?;
        let marker = CString::new(format!("{}={}.{}", var::ATTEMPT, self.instance, start.attempt))?;
        let env: Vec<&CStr> = self.env.iter().chain([&marker]).map(CString::as_c_str).collect();
        let (stdout, stdout_writer) = spawn::output_pipe()?;
        let (stderr, stderr_writer) = spawn::output_pipe()?;
        let stdio = [stdin.as_fd(), stdout_writer.as_fd(), stderr_writer.as_fd()];
        let own_umask = os::set_umask(self.umask);
        let pid = match spawn::spawn(&program, &argv, &env, stdio) {
            // As `execvp` does, for a script with no `#!` line.
            Err(error) if spawn::is_unknown_format(&error) => {
                argv.splice(..1, [c"sh".into(), program]);
                spawn::spawn(c"/bin/sh", &argv, &env, stdio)
            }
            spawned => spawned,
        };
        os::set_umask(own_umask);
        Ok(Child { pid: pid?, stdout, stderr })
    }

    /// The file to execute, and its arguments.
    fn command(&self, argv: &[Bytes]) -> io::Result<(CString, Vec<CString>)> {
        let (name, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let name = match (name.strip_prefix(b"~/"), self.variable("HOME")) {
            (Some(rest), Some(home)) => Path::new(home).join(OsStr::from_bytes(rest)),
            // The daemon's own, whether or not it is on PATH.
            _ if **name == *b"actorctl" => {
                self.variable(var::BIN).map_or(name.as_path(), Path::new).into()
            }
            _ => name.as_path().into(),
        };
        let script = || interpreter(&name).zip(self.find(&name, Path::is_file));
        let (program, leading) = match self.find(&name, spawn::is_executable) {
            Some(program) => (program, vec![name]),
            None => match script() {
                Some((interpreter, script)) => {
                    let found = self.find(interpreter.as_ref(), spawn::is_executable);
                    let missing = || io::Error::other(format!("it needs `{interpreter}` on PATH"));
                    (found.ok_or_else(missing)?, vec![interpreter.into(), script])
                }
                None => return Err(why_not_found(&name)),
            },
        };
        let c_path = |path: &PathBuf| CString::new(path.as_os_str().as_bytes());
        let arguments = arguments.iter().map(|word| CString::new(&word[..]));
        Ok((
            c_path(&program)?,
            leading.iter().map(c_path).chain(arguments).collect::<Result<_, _>>()?,
        ))
    }

    fn find(&self, name: &Path, is_suitable: fn(&Path) -> bool) -> Option<PathBuf> {
        if has_slash(name) {
            return is_suitable(name).then(|| name.into());
        }
        let folders = std::env::split_paths(self.variable("PATH").unwrap_or(DEFAULT_PATH.as_ref()));
        folders.map(|folder| folder.join(name)).find(|path| is_suitable(path))
    }

    fn variable(&self, name: &str) -> Option<&OsStr> {
        let mut entries = self.env.iter().map(|entry| entry.as_bytes());
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(OsStr::from_bytes)
    }
}

fn has_slash(name: &Path) -> bool {
    name.as_os_str().as_bytes().contains(&b'/')
}

fn interpreter(script: &Path) -> Option<&'static str> {
    match script.extension()?.to_str()? {
        "js" | "mjs" => Some("node"),
        "sh" => Some("bash"),
        _ => None,
    }
}

fn why_not_found(name: &Path) -> io::Error {
    io::Error::other(match (has_slash(name), name.is_file()) {
        (true, true) => "it is not executable; try chmod +x".into(),
        (true, false) if name.is_dir() => "it is a folder".into(),
        (true, false) => "no such file".into(),
        (false, true) => {
            format!("it is not on PATH; for the file here, write ./{}", name.display())
        }
        (false, false) if name.as_os_str().as_bytes().contains(&b' ') => {
            "it is not on PATH; no shell splits this word, so try sh -c".into()
        }
        (false, false) => "it is not on PATH".into(),
    })
}
