//! Hooks run again for an apply, and building an archive again gives other bytes than those that were planned.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use super::{
    Area, Layer,
    layer::{Content, Entry, Kind, Part},
};

impl Layer {
    /// The part of it that has to be laid again over `later`: each folder of the checkout in which `later` has changed
    /// one of its binary files. The files beside an archive, such as its checksum, belong to that build. Blocks.
    pub fn rebuilt_by(&self, later: &Self) -> io::Result<Option<Self>> {
        let is_in_checkout = |entry: &&Entry| entry.area == Area::Checkout;
        let (entries, later_entries) = (self.read_entries()?, later.read_entries()?);
        let later_kinds: HashMap<_, _> = (later_entries.iter().filter(is_in_checkout))
            .map(|entry| (entry.name.path(), &entry.kind))
            .collect();
        let mut folders = HashSet::new();
        for entry in entries.iter().filter(is_in_checkout) {
            let path = entry.name.path();
            let (Some(parts), Some(kind)) = (binary_parts(&entry.kind), later_kinds.get(path))
            else {
                continue;
            };
            if !matches!(kind, Kind::Touched { .. })
                && !self.has_same_bytes(parts, later, binary_parts(kind).unwrap_or_default())?
            {
                folders.insert(path.parent());
            }
        }
        let is_beside = |entry: &Entry| {
            is_in_checkout(&entry)
                && matches!(entry.kind, Kind::File { .. })
                && folders.contains(&entry.name.path().parent())
        };
        let part = (!folders.is_empty()).then(|| self.only_entries(is_beside));
        part.transpose()
    }

    fn has_same_bytes(&self, parts: &[Part], other: &Self, others: &[Part]) -> io::Result<bool> {
        for (ours, theirs) in parts.iter().zip(others) {
            if self.read_part(*ours)? != other.read_part(*theirs)? {
                return Ok(false);
            }
        }
        Ok(parts.len() == others.len())
    }
}

fn binary_parts(kind: &Kind) -> Option<&[Part]> {
    match kind {
        Kind::File {
            content: Content::Binary,
            parts,
            ..
        } => Some(parts),
        _ => None,
    }
}
