//! A disk that fails when told to, and loses what was not synced.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use redb::{BackendError, StorageBackend};

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<Platter>>);

#[derive(Debug, Default)]
struct Platter {
    durable: Vec<u8>,
    /// What reads see.
    cached: Vec<u8>,
    unsynced: Vec<Change>,
    /// The changes and syncs that will still succeed. After them all fail, until it is mended.
    operations_left: Option<u32>,
    /// Raised when a process dies, so that its destructors cannot write.
    life: u32,
}

#[derive(Debug)]
enum Change {
    Resize(usize),
    Write(usize, Vec<u8>),
}

#[derive(Debug)]
pub struct Handle {
    disk: Disk,
    life: u32,
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(len) => bytes.resize(*len, 0),
            Self::Write(at, data) => {
                if let Some(target) = bytes.get_mut(*at..at + data.len()) {
                    target.copy_from_slice(data);
                }
            }
        }
    }
}

impl Disk {
    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    pub fn open(&self) -> Handle {
        Handle { disk: self.clone(), life: self.platter().life }
    }

    pub fn fail_after(&self, operations: u32) {
        self.platter().operations_left.get_or_insert(operations);
    }

    pub fn mend(&self) {
        self.platter().operations_left = None;
    }

    pub fn cut_off_process(&self) {
        self.platter().life += 1;
    }

    /// Each unsynced change survives or not, in no order, and a write may be torn.
    pub fn lose_power(&self, rng: &mut Rng) {
        let platter = &mut *self.platter();
        for mut change in platter.unsynced.drain(..) {
            if let Change::Write(_, data) = &mut change
                && rng.u8(..8) == 0
            {
                data.truncate(rng.usize(..=data.len() / 512) * 512);
            }
            if rng.bool() {
                change.apply(&mut platter.durable);
            }
        }
        platter.cached.clone_from(&platter.durable);
    }
}

impl Handle {
    fn operate(&self, work: impl FnOnce(&mut Platter)) -> Result<(), BackendError> {
        let mut platter = self.disk.platter();
        if platter.life != self.life || platter.operations_left == Some(0) {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        platter.operations_left = platter.operations_left.map(|left| left - 1);
        work(&mut platter);
        Ok(())
    }

    fn change(&self, change: Change) -> Result<(), BackendError> {
        self.operate(|platter| {
            change.apply(&mut platter.cached);
            platter.unsynced.push(change);
        })
    }
}

impl StorageBackend for Handle {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.disk.platter().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let platter = self.disk.platter();
        let bytes = platter.cached.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.change(Change::Resize(len as usize))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(Change::Write(offset as usize, data.into()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.operate(|platter| {
            platter.unsynced.drain(..).for_each(|change| change.apply(&mut platter.durable))
        })
    }
}
