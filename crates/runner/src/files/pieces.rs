//! Stored files travel in small pieces, so that nobody holds them all in memory and equal ones are kept once.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, sync::Arc};

use crate::disk;

pub const LARGEST_PIECE: usize = 1 << 20;
/// In one bundle. The limits on a layer stay below it.
pub const MOST_PIECES: usize = 200_000;

/// Cheap to clone.
#[derive(Clone)]
pub struct Piece {
    digest: Arc<str>,
    file: Arc<File>,
    offset: u64,
    len: usize,
}

impl Piece {
    /// SHA-256, in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Blocks.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        self.read_part(0, self.len)
    }

    pub(super) fn read_part(&self, start: usize, len: usize) -> io::Result<Vec<u8>> {
        if start.saturating_add(len) > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; len];
        self.file
            .read_exact_at(&mut bytes, self.offset + start as u64)?;
        Ok(bytes)
    }
}

/// Holds pieces in a file that has no name, and so goes with the last of them.
pub struct Spool {
    file: Arc<File>,
    len: u64,
}

impl Spool {
    pub(crate) fn new(dir: &Path) -> io::Result<Self> {
        Ok(Self {
            file: Arc::new(tempfile::tempfile_in(dir)?),
            len: 0,
        })
    }

    /// Blocks.
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<Piece> {
        self.add_digested(bytes, &disk::sha256(bytes))
    }

    pub(super) fn add_digested(&mut self, bytes: &[u8], digest: &str) -> io::Result<Piece> {
        self.file.write_all_at(bytes, self.len)?;
        let offset = self.len;
        self.len += bytes.len() as u64;
        Ok(Piece {
            digest: digest.into(),
            file: self.file.clone(),
            offset,
            len: bytes.len(),
        })
    }

    pub(super) fn add_all(&mut self, bytes: &[u8]) -> io::Result<Vec<Piece>> {
        let pieces = bytes.chunks(LARGEST_PIECE);
        pieces.map(|piece| self.add(piece)).collect()
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }
}

pub(super) fn read_all(pieces: &[Piece]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for piece in pieces {
        bytes.extend(piece.read()?);
    }
    Ok(bytes)
}
