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

/// Holds joins that were put together as files, until the run ends.
const FOLDER: &str = "piped";

pub struct StdinMaker {
    source: Source,
    /// The branches of a parallel node all ask for the same.
    last: Option<(Output, Stdin)>,
}

#[derive(Clone)]
struct Source {
    store: Arc<Store>,
    files: Files,
}

impl StdinMaker {
    pub fn new(daemon: &Daemon, run: &Header) -> Self {
        let source = Source { store: daemon.store.clone(), files: Files::of(&daemon.home, run) };
        Self { source, last: None }
    }

    pub async fn make(&mut self, output: Output) -> Stdin {
        if let Some((_, stdin)) = self.last.as_ref().filter(|(last, _)| *last == output) {
            return stdin.clone();
        }
        let made = match output {
            Output::Absent => return Stdin::Null,
            Output::Empty => return Stdin::Bytes(Bytes::default()),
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
        let stdin = made.unwrap_or_else(|error| Stdin::Unavailable(error.message));
        self.last.insert((output, stdin)).1.clone()
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(self.source.folder());
    }
}

impl Source {
    fn folder(&self) -> PathBuf {
        self.files.state_dir.join(FOLDER)
    }

    /// One command's output can usually be passed on with no copy.
    fn as_it_lies(&self, output: Output) -> Result<Option<Stdin>> {
        let Output::Captured { seq, .. } = output else { return Ok(None) };
        let outputs = Outputs { snapshot: &self.store.read()?, files: &self.files };
        Ok(match <[Segment; 1]>::try_from(outputs.segments(output)?) {
            Ok([Segment::Bytes(bytes)]) => Some(Stdin::Bytes(bytes)),
            Ok([Segment::File { path, offset: 0, .. }]) if !outputs.may_grow(seq)? => {
                Some(Stdin::File(path))
            }
            _ => None,
        })
    }

    fn assemble(&self, output: Output, name: &str) -> Result<Stdin> {
        let outputs = Outputs { snapshot: &self.store.read()?, files: &self.files };
        if let (bytes, true) = outputs.excerpt(output, Edge::Start, SMALL_BYTES)? {
            return Ok(Stdin::Bytes(Bytes(bytes)));
        }
        let path = self.folder().join(name);
        if !path.exists() {
            let attempt = "write a step's stdin";
            create_private_dir(&self.folder()).context(attempt)?;
            let mut file =
                BufWriter::new(tempfile::NamedTempFile::new_in(self.folder()).context(attempt)?);
            if let missing @ 1.. = outputs.copy(output, &mut file)? {
                let message = format!(
                    "incomplete pipeline stdin: {missing} bytes of it were not kept; see --max-output"
                );
                return Err(Error::new(Code::LimitExceeded, message));
            }
            file.into_inner().context(attempt)?.persist(&path).context(attempt)?;
        }
        Ok(Stdin::File(path.into()))
    }
}
