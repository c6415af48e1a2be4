//! A run's state directory and its declared artifacts.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter};
use std::path::Path;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Call, Serve};
use crate::api::output::{
    ArtifactState, Artifacts, DEFAULT_LINES, GetArtifacts, GetFiles, StateFile, StateFiles,
};
use crate::api::status::RunStatus;
use crate::core::run::Summary;
use crate::daemon::{Daemon, blocking};
use crate::error::{Context, Result};
use crate::home::{create_private_dir, if_present};
use crate::store::output::{Files, Outputs};
use crate::template::Artifact;

impl Daemon {
    /// Writes the files that scripts made for pi-actors read. One that is there is left alone: it
    /// is either ours, or the script's own.
    pub(super) fn write_result_files(&self, run: &Summary, status: &RunStatus) -> Result<()> {
        let Some(ending) = run.ending() else { return Ok(()) };
        let files = Files::of(&self.home, &run.header);
        let outputs = Outputs { snapshot: &self.store.read()?, files: &files };
        for (name, output) in [("stdout.log", ending.stdout), ("stderr.log", ending.stderr)] {
            write_once(&files.state_dir, name, |file| outputs.copy(output, file).map(drop))?;
        }
        write_once(&files.state_dir, "result.json", |file| {
            serde_json::to_writer_pretty(file, &status.result).context("write result.json")
        })
    }
}

fn write_once(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let path = folder.join(name);
    if path.exists() {
        return Ok(());
    }
    let attempt = format!("write {}", path.display());
    create_private_dir(folder).context(&attempt)?;
    let file = NamedTempFile::new_in(folder).context(&attempt)?;
    let mut buffered = BufWriter::new(file.as_file());
    fill(&mut buffered)?;
    buffered.into_inner().context(&attempt)?;
    file.persist(&path).map(drop).context(&attempt)
}

impl Serve for GetFiles {
    async fn serve(self, call: Call) -> Result<StateFiles> {
        let run = call.find(&self.run).await?.now();
        blocking(move || {
            let status = call.daemon.read_status(&run)?;
            call.daemon.write_result_files(&run, &status)?;
            let most = self.lines.unwrap_or(DEFAULT_LINES);
            let state_dir = call.daemon.home.state_dir(run.header.instance);
            let mut files = list_files(&state_dir, most).context("list the state directory")?;
            let truncated = files.len() > most;
            files.truncate(most);
            Ok(StateFiles {
                run: status.brief.run,
                status: status.brief.status,
                state_dir: status.state_dir,
                files,
                truncated,
            })
        })
        .await
    }
}

/// Stops once it has more than `most`.
fn list_files(root: &Path, most: usize) -> io::Result<Vec<StateFile>> {
    let (mut files, mut folders) = (Vec::new(), VecDeque::from([root.to_owned()]));
    while let Some(folder) = folders.pop_front().filter(|_| files.len() <= most) {
        let mut entries = if_present(fs::read_dir(folder))?
            .into_iter()
            .flatten()
            .collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            match if_present(entry.metadata())? {
                Some(found) if found.is_dir() => folders.push_back(path),
                Some(found) => files.push(StateFile {
                    path: path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into(),
                    size: found.len(),
                }),
                None => {}
            }
        }
    }
    Ok(files)
}

impl Serve for GetArtifacts {
    async fn serve(self, call: Call) -> Result<Artifacts> {
        let run = call.find(&self.run).await?.now();
        let brief = call.daemon.status(run.clone()).await?.brief;
        let artifacts = blocking(move || run.header.artifacts.iter().map(examine).collect()).await;
        Ok(Artifacts { run: brief.run, status: brief.status, artifacts })
    }
}

fn examine(artifact: &Artifact) -> ArtifactState {
    let Artifact { name, path, kind, media_type, required } = artifact.clone();
    let found = fs::metadata(&path).ok();
    let size = found.as_ref().filter(|found| found.is_file()).map(fs::Metadata::len);
    let sha256 = size.and_then(|_| sha256(path.as_ref()).ok());
    ArtifactState { name, path, kind, media_type, required, exists: found.is_some(), size, sha256 }
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) =
        (BufReader::with_capacity(1 << 20, File::open(path)?), Sha256::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
