//! Output as its readers get it: small stretches of bytes, and directions to the large ones.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;
use crate::home::if_present;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    Bytes(Bytes),
    File {
        path: Bytes,
        offset: u64,
        len: u64,
    },
    /// This many bytes were past the limit, and were not kept.
    Dropped(u64),
}

impl Segment {
    /// The bytes of the stream that this stands for, dropped ones too.
    pub fn extent(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { len, .. } | Self::Dropped(len) => *len,
        }
    }

    pub fn slice(&self, range: Range<u64>) -> Self {
        let len = range.end - range.start;
        match self {
            Self::Bytes(bytes) => {
                Self::Bytes(Bytes(bytes[range.start as usize..range.end as usize].into()))
            }
            Self::File { path, offset, .. } => {
                Self::File { path: path.clone(), offset: offset + range.start, len }
            }
            Self::Dropped(_) => Self::Dropped(len),
        }
    }

    /// Returns how many bytes are missing. A live step can drop a file at any moment.
    pub fn copy_to(&self, target: &mut impl Write) -> io::Result<u64> {
        match self {
            Self::Bytes(bytes) => target.write_all(bytes).map(|()| 0),
            Self::File { path, offset, len } => {
                let Some(mut file) = if_present(File::open(path.as_path()))? else {
                    return Ok(*len);
                };
                file.seek(SeekFrom::Start(*offset))?;
                Ok(len - io::copy(&mut file.take(*len), target)?)
            }
            Self::Dropped(len) => Ok(*len),
        }
    }
}
