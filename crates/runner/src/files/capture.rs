//! Makes a layer of what has changed, with each content once.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    io::{self, Read},
    mem,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use regex::bytes::Regex;

use super::{
    Area, Changes, Layer, Name, Roots,
    layer::{Content, Entry, Kind, Part, Summary},
    name::AnyPath,
    packages,
    pieces::{LARGEST_PIECE, Piece, Spool},
};
use crate::{
    disk,
    error::{At, Error, Result},
};

/// Of contents that differ.
const LARGEST: u64 = 1 << 30;
/// With all copies, which have to be read to be recognised.
const LARGEST_WITH_COPIES: u64 = 16 << 30;
const MOST_ENTRIES: usize = 300_000;
/// Shorter contents share a piece.
const SHARED_BELOW: usize = 64 << 10;
/// In the home. It is stored only if there is room.
const CACHE: &str = ".cache";

struct Found {
    area: Area,
    name: Name,
    path: PathBuf,
    metadata: Metadata,
}

/// `store` is the provider store. Blocks, and belongs on a confined thread.
pub fn capture(
    roots: Roots,
    changes: Vec<(Area, Changes)>,
    store: &Path,
    spool: Spool,
) -> Result<Layer> {
    let mut entries = Vec::new();
    let mut packages = Vec::new();
    let mut found = Vec::new();
    for (area, mut changes) in changes {
        let Some(root) = roots.of(area) else { continue };
        let names = |paths: Vec<PathBuf>| paths.into_iter().filter_map(Name::new);
        let left_out = packages::take_out(&mut changes.written, root, store);
        packages.extend(names(left_out).map(|name| (area, name)));
        entries.extend(names(changes.removed).map(|name| Entry {
            area,
            name,
            kind: Kind::Removed,
        }));
        entries.extend(names(changes.touched).filter_map(|name| {
            let file = root.join(name.path()).symlink_metadata().ok()?;
            let kind = Kind::Touched {
                mode: file.mode() & 0o777,
                modified: file.modified().ok()?.max(std::time::UNIX_EPOCH),
            };
            Some(Entry { area, name, kind })
        }));
        found.extend(names(changes.written).filter_map(|name| {
            let path = root.join(name.path());
            let metadata = path.symlink_metadata().ok()?;
            Some(Found {
                area,
                name,
                path,
                metadata,
            })
        }));
    }
    let is_cache = |it: &Found| it.area == Area::Home && it.name.path().starts_with(CACHE);
    let (cache, found): (Vec<_>, Vec<_>) = found.into_iter().partition(is_cache);
    let largest = found.iter().map(|it| it.metadata.len()).max();
    if found.len() > MOST_ENTRIES {
        let limit = format!("are more than {MOST_ENTRIES}");
        return Err(too_much(&limit, &found, |_| 1));
    }
    let too_large = || too_much("exceed 1 GiB", &found, |it| it.metadata.len());
    if largest > Some(LARGEST) || size(&found) > LARGEST_WITH_COPIES {
        return Err(too_large());
    }

    let mut packer = Packer::new(spool, roots.finder()?);
    for it in &found {
        entries.extend(packer.entry(it).at(&it.path)?);
        if packer.spool.len() > LARGEST {
            return Err(too_large());
        }
    }
    if packer.spool.len() + size(&cache) <= LARGEST && entries.len() + cache.len() <= MOST_ENTRIES {
        for it in &cache {
            entries.extend(packer.entry(it).at(&it.path)?);
        }
    }
    let in_checkout = || entries.iter().filter(|it| it.area == Area::Checkout);
    let summary = Summary {
        changes_checkout: in_checkout().next().is_some(),
        names_origin: in_checkout().any(|entry| match &entry.kind {
            Kind::File { content, .. } => *content == Content::NamesOrigin,
            Kind::Link(target) => packer.finder.is_match(target.0.as_os_str().as_bytes()),
            Kind::Folder { .. } | Kind::Touched { .. } | Kind::Removed => false,
        }),
        origin: roots,
        packages,
    };
    packer.finish(summary, &entries).at("the run's files")
}

fn size(found: &[Found]) -> u64 {
    let files = found.iter().filter(|it| it.metadata.is_file());
    files.fold(0, |sum, it| sum.saturating_add(it.metadata.len()))
}

/// Names the deepest path that makes up most of the weight.
fn too_much(limit: &str, found: &[Found], weigh: impl Fn(&Found) -> u64) -> Error {
    let mut weights = HashMap::<_, u64>::new();
    for it in found {
        for path in it.name.path().ancestors() {
            let weight = weights.entry((it.area, path)).or_default();
            *weight = weight.saturating_add(weigh(it));
        }
    }
    let most = weights.values().max().map_or(0, |most| most / 2);
    let heavy = weights.into_iter().filter(|(_, weight)| *weight > most);
    let deepest = heavy.max_by_key(|((_, path), weight)| (path.iter().count(), *weight));
    let place = match deepest.map(|(place, _)| place) {
        Some((Area::Home, path)) => Path::new("~").join(path),
        Some((Area::Tmp, path)) => Path::new("$TMPDIR").join(path),
        other => Path::new(".").join(other.map_or(Path::new(""), |(_, path)| path)),
    };
    Error(format!(
        "the files that were made {limit}, so they cannot be stored; most of that is {}. Remove what the apply \
         does not need, or write it under ~/{CACHE}",
        place.display()
    ))
}

struct Packer {
    spool: Spool,
    finder: Regex,
    /// The last is still to come if `shared` holds anything.
    pieces: Vec<Piece>,
    shared: Vec<u8>,
    known: HashMap<String, Part>,
}

impl Packer {
    fn new(spool: Spool, finder: Regex) -> Self {
        Self {
            spool,
            finder,
            pieces: Vec::new(),
            shared: Vec::new(),
            known: HashMap::new(),
        }
    }

    /// `None` for a socket or a pipe, which is of no use without its process.
    fn entry(&mut self, found: &Found) -> io::Result<Option<Entry>> {
        let Found { path, metadata, .. } = found;
        let mode = metadata.mode() & 0o777;
        let kind = if metadata.is_dir() {
            Kind::Folder { mode }
        } else if metadata.is_symlink() {
            Kind::Link(AnyPath(fs::read_link(path)?))
        } else if metadata.is_file() {
            let (parts, content) = self.file(path, metadata.len())?;
            Kind::File {
                mode,
                modified: metadata.modified()?.max(std::time::UNIX_EPOCH),
                parts,
                content,
            }
        } else {
            return Ok(None);
        };
        Ok(Some(Entry {
            area: found.area,
            name: found.name.clone(),
            kind,
        }))
    }

    fn file(&mut self, path: &Path, len: u64) -> io::Result<(Vec<Part>, Content)> {
        let mut file = disk::open(path)?.take(len);
        let is_short = len <= LARGEST_PIECE as u64;
        let mut parts = Vec::new();
        let mut content = Content::Text;
        loop {
            let mut bytes = Vec::with_capacity(LARGEST_PIECE.min(len as usize));
            (&mut file)
                .take(LARGEST_PIECE as u64)
                .read_to_end(&mut bytes)?;
            if bytes.is_empty() {
                return Ok((parts, content));
            }
            if bytes.contains(&0) {
                content = Content::Binary;
            } else if is_short && self.finder.is_match(&bytes) {
                content = Content::NamesOrigin;
            }
            parts.push(self.part(&bytes, is_short)?);
        }
    }

    fn part(&mut self, bytes: &[u8], is_whole_file: bool) -> io::Result<Part> {
        let digest = disk::sha256(bytes);
        if let Some(part) = self.known.get(&digest) {
            return Ok(*part);
        }
        let shares = is_whole_file && bytes.len() < SHARED_BELOW;
        if !shares || self.shared.len() + bytes.len() > LARGEST_PIECE {
            self.close_shared()?;
        }
        let part = Part(self.pieces.len(), self.shared.len(), bytes.len());
        if shares {
            self.shared.extend_from_slice(bytes);
            // The content decides where a piece ends, so the same files make the same pieces in every project.
            if digest.as_str() < "04" {
                self.close_shared()?;
            }
        } else {
            self.pieces.push(self.spool.add_digested(bytes, &digest)?);
        }
        self.known.insert(digest, part);
        Ok(part)
    }

    fn close_shared(&mut self) -> io::Result<()> {
        if !self.shared.is_empty() {
            self.pieces
                .push(self.spool.add(&mem::take(&mut self.shared))?);
        }
        Ok(())
    }

    fn finish(mut self, summary: Summary, entries: &[Entry]) -> io::Result<Layer> {
        self.close_shared()?;
        Ok(Layer {
            summary,
            entries: self.spool.add_all(&serde_json::to_vec(entries)?)?,
            contents: self.pieces,
            chosen: None,
        })
    }
}
