//! Disk space that is held back, so that runs can still be ended and pruned when the disk is full.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Code, Error, Result};
use crate::home::private_file;
use crate::os;

const BYTES: u32 = 1 << 20;

pub struct Reserve {
    path: PathBuf,
    is_held: AtomicBool,
}

impl Reserve {
    pub fn beside(log: &Path) -> Self {
        Self { path: log.with_extension("reserve"), is_held: AtomicBool::new(false) }
    }

    pub fn hold(&self) -> Result<()> {
        if self.is_held.load(Ordering::Relaxed) {
            return Ok(());
        }
        match private_file().open(&self.path).and_then(|file| os::allocate(&file, BYTES)) {
            Err(full)
                if matches!(full.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                self.release();
                Err(Error::new(Code::Storage, format!("the home's disk is full, so no new work is taken: {full}"))
                    .hint("free some space, for example with `actorctl prune --older-than 7d`, and try again"))
            }
            // Any other failure says nothing about the room for the log.
            _ => {
                self.is_held.store(true, Ordering::Relaxed);
                Ok(())
            }
        }
    }

    pub fn release(&self) {
        self.is_held.store(false, Ordering::Relaxed);
        let _ = std::fs::remove_file(&self.path);
    }
}
