//! A step's stdin, made from the output that the core names.

use std::fs;
use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Daemon, blocking};
use crate::bytes::Bytes;
use crate::core::run::Header;
use crate::core::run::output::Output;
use crate::error::{Code, Context, Error, Result};
use crate::home::create_private_dir;
use crate::keeper::protocol::Stdin;
use crate::segment::Segment;
use crate::store::Store;
use crate::store::output::{Edge, Files, Outputs};

/// Up to this size, a join travels to the keeper in the order itself.
const SMALL_BYTES: usize = 64 << 10;

pub struct StdinMaker {
    source: Source,
    /// The branches of a parallel node all ask for the same.
    last: Option<(Output, Stdin)>,
}

#[derive(Clone)]
struct Source {
    store: Arc<Store>,
    files: Files,
    /// Holds joins that were put together as files, until the round ends.
    folder: PathBuf,
}

impl StdinMaker {
    pub fn new(daemon: &Daemon, run: &Header) -> Self {
        let files = Files::new(daemon.home.state_dir(run.instance));
        // They are not synced, so no later round may trust them.
        let folder = files.state_dir.join(format!("piped-{}", run.started.seq));
        let source = Source { store: daemon.store.clone(), files, folder };
        Self { source, last: None }
    }

    /// `None` while the store is failing, which is no reason to fail the step.
    pub async fn make(&mut self, output: Output) -> Option<Stdin> {
        if let Some((_, stdin)) = self.last.as_ref().filter(|(last, _)| *last == output) {
            return Some(stdin.clone());
        }
        let made = match output {
            Output::Absent => return Some(Stdin::Null),
            Output::Empty => return Some(Stdin::Bytes(Bytes::default())),
            Output::Captured { seq, channel, .. } | Output::Composed { seq, channel, .. } => {
                match self.source.as_it_lies(output) {
                    Ok(Some(stdin)) => Ok(stdin),
                    _ => {
                        let (source, name) =
                            (self.source.clone(), format!("{seq}.{}", channel.name()));
                        blocking(move || source.assemble(output, &name)).await
                    }
                }
            }
        };
        match made {
            Ok(stdin) => Some(self.last.insert((output, stdin)).1.clone()),
            Err(error) => {
                (error.code != Code::Storage).then_some(Stdin::Unavailable(error.message))
            }
        }
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.source.folder);
    }
}

impl Source {
    /// One command's output can usually be passed on with no copy.
    fn as_it_lies(&self, output: Output) -> Result<Option<Stdin>> {
        let Output::Captured { seq, .. } = output else { return Ok(None) };
        let outputs = Outputs { snapshot: &self.store.read()?, files: &self.files };
        Ok(match <[Segment; 1]>::try_from(outputs.segments(output)?) {
            Ok([Segment::Bytes(bytes)]) => Some(Stdin::Bytes(bytes)),
            Ok([Segment::File { path, offset: 0, len }]) if !outputs.may_grow(seq)? => {
                Some(Stdin::File { path, len })
            }
            _ => None,
        })
    }

    fn assemble(&self, output: Output, name: &str) -> Result<Stdin> {
        let outputs = Outputs { snapshot: &self.store.read()?, files: &self.files };
        if let (bytes, true) = outputs.excerpt(output, Edge::Start, SMALL_BYTES)? {
            return Ok(Stdin::Bytes(Bytes(bytes)));
        }
        let path = self.folder.join(name);
        if !path.exists() {
            let attempt = "write a step's stdin";
            create_private_dir(&self.folder).context(attempt)?;
            let mut file =
                BufWriter::new(tempfile::NamedTempFile::new_in(&self.folder).context(attempt)?);
            if let missing @ 1.. = outputs.copy(output, &mut file)? {
                let message = format!(
                    "incomplete pipeline stdin: {missing} bytes of it were past --max-output, or their file is gone"
                );
                return Err(Error::new(Code::LimitExceeded, message));
            }
            file.into_inner().context(attempt)?.persist(&path).context(attempt)?;
        }
        let len = fs::metadata(&path).context("find a step's stdin")?.len();
        Ok(Stdin::File { path: path.into(), len })
    }
}
