//! One hook's or one run's changes to its folders, and laying them out again.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::{
    name::{AnyPath, Name},
    pieces::{Piece, read_all},
};
use crate::{
    disk,
    error::{At, Error, Result},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Area {
    Checkout,
    /// The folder for plan files under `--share-plan-dir`.
    Plans,
    Tmp,
    Home,
}

/// Where a run has its folders. One that is left out is not the run's own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roots {
    pub checkout: Option<PathBuf>,
    pub plans: Option<PathBuf>,
    pub tmp: Option<PathBuf>,
    pub home: Option<PathBuf>,
}

impl Roots {
    pub fn of(&self, area: Area) -> Option<&Path> {
        match area {
            Area::Checkout => self.checkout.as_deref(),
            Area::Plans => self.plans.as_deref(),
            Area::Tmp => self.tmp.as_deref(),
            Area::Home => self.home.as_deref(),
        }
    }

    /// Finds these paths in a file or a link.
    pub(super) fn finder(&self) -> Result<Regex> {
        let roots = [&self.checkout, &self.tmp, &self.home]
            .into_iter()
            .flatten();
        let patterns: Vec<_> = roots
            .map(|root| regex::escape(&root.to_string_lossy()))
            .collect();
        Regex::new(&format!(r"(?:{})(?-u:\b)", patterns.join("|")))
            .map_err(|cause| Error(cause.to_string()))
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Layer {
    pub(super) summary: Summary,
    pub(super) contents: Vec<Piece>,
    /// The entries, as JSON.
    pub(super) entries: Vec<Piece>,
    /// If set, it says for each entry whether it counts.
    pub(super) chosen: Option<Arc<[bool]>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Summary {
    /// Where it was made.
    pub origin: Roots,
    pub changes_checkout: bool,
    /// Something in the checkout holds one of the paths of `origin`.
    pub names_origin: bool,
    /// The provider packages, which are left out.
    pub packages: Vec<(Area, Name)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub area: Area,
    pub name: Name,
    pub kind: Kind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Removed,
    Folder {
        mode: u32,
    },
    Link(AnyPath),
    /// A file that has kept its bytes. It must not bring back those of the commit, or of the operator's home, over later ones.
    Touched {
        mode: u32,
        modified: SystemTime,
    },
    File {
        mode: u32,
        modified: SystemTime,
        parts: Vec<Part>,
        content: Content,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Binary,
    Text,
    /// A short text that holds one of the paths of the layer's origin.
    NamesOrigin,
}

/// A piece of the layer's contents by its number, a start and a length.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Part(pub usize, pub usize, pub usize);

impl Layer {
    /// Equal for equal layers.
    pub fn id(&self) -> String {
        let pieces = self.contents.iter().chain(&self.entries);
        let digests: String = pieces.map(Piece::digest).collect();
        disk::sha256(format!("{digests}{:?}", (self.packages(), &self.chosen)))
    }

    /// A part of it, without its packages. Blocks.
    pub fn only(&self, is_chosen: impl Fn(Area, &Path) -> bool) -> Result<Self> {
        self.only_entries(|entry| is_chosen(entry.area, entry.name.path()))
            .map_err(unreadable)
    }

    pub(super) fn only_entries(&self, is_chosen: impl Fn(&Entry) -> bool) -> io::Result<Self> {
        let mut layer = Self {
            chosen: None,
            ..self.clone()
        };
        layer.chosen = Some(layer.read_entries()?.iter().map(is_chosen).collect());
        layer.summary.packages.clear();
        Ok(layer)
    }

    pub fn origin(&self) -> &Roots {
        &self.summary.origin
    }

    pub fn changes_checkout(&self) -> bool {
        self.summary.changes_checkout
    }

    /// Whether the checkout comes out differently for other roots.
    pub fn names_origin(&self) -> bool {
        self.summary.names_origin
    }

    pub fn packages(&self) -> &[(Area, Name)] {
        &self.summary.packages
    }

    pub(super) fn read_entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = serde_json::from_slice(&read_all(&self.entries)?)?;
        if let Some(chosen) = &self.chosen {
            let mut chosen = chosen.iter();
            entries.retain(|_| chosen.next() == Some(&true));
        }
        Ok(entries)
    }

    pub(super) fn read_part(&self, Part(piece, start, len): Part) -> io::Result<Vec<u8>> {
        let piece = self
            .contents
            .get(piece)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        piece.read_part(start, len)
    }

    /// The files and links that it writes in one area. Blocks.
    pub fn files_in(&self, area: Area) -> Result<Vec<PathBuf>> {
        let is_file = |entry: &Entry| matches!(entry.kind, Kind::File { .. } | Kind::Link(_));
        let entries = self.read_entries().map_err(unreadable)?.into_iter();
        Ok(entries
            .filter(|entry| entry.area == area && is_file(entry))
            .map(|entry| entry.name.path().to_owned())
            .collect())
    }

    /// Makes its changes to `areas`, as though it had been made at `roots`. Blocks, and follows whatever links lie
    /// there, so it belongs on a confined thread.
    pub fn lay(&self, areas: &[Area], roots: &Roots) -> Result<()> {
        let mover = Mover::new(self.origin(), roots)?;
        let mut folders = Vec::new();
        for entry in self.read_entries().map_err(unreadable)? {
            let Some(root) = roots.of(entry.area).filter(|_| areas.contains(&entry.area)) else {
                continue;
            };
            let path = root.join(entry.name.path());
            let parent = path.parent().unwrap_or(root);
            if let Some(mode) = read_only_mode(parent) {
                fs::set_permissions(parent, Permissions::from_mode(0o700)).at(parent)?;
                folders.push((parent.to_owned(), mode));
            }
            self.lay_entry(&entry.kind, &path, &mover).at(&path)?;
            if let Kind::Folder { mode } = entry.kind {
                folders.push((path, mode));
            }
        }
        // Last, since a folder may be read-only.
        for (path, mode) in folders.into_iter().rev() {
            fs::set_permissions(&path, Permissions::from_mode(mode)).at(&path)?;
        }
        Ok(())
    }

    fn lay_entry(&self, kind: &Kind, path: &Path, mover: &Mover) -> io::Result<()> {
        let make_room =
            || disk::remove(path).and_then(|()| fs::create_dir_all(path.parent().unwrap_or(path)));
        match kind {
            Kind::Removed => disk::remove(path),
            Kind::Folder { .. } if disk::is_real_dir(path) => {
                fs::set_permissions(path, Permissions::from_mode(0o700))
            }
            Kind::Folder { .. } => make_room().and_then(|()| fs::create_dir(path)),
            Kind::Link(target) => {
                let target = mover.apply(target.0.as_os_str().as_bytes().to_vec());
                make_room().and_then(|()| symlink(OsString::from_vec(target), path))
            }
            Kind::Touched { .. } if !path.symlink_metadata().is_ok_and(|it| it.is_file()) => Ok(()),
            Kind::Touched { mode, modified } => {
                disk::set_times(path, *modified)?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            Kind::File {
                mode,
                modified,
                parts,
                content,
            } => {
                make_room()?;
                let mut file = File::create_new(path)?;
                for part in parts {
                    let bytes = self.read_part(*part)?;
                    file.write_all(&if *content == Content::NamesOrigin {
                        mover.apply(bytes)
                    } else {
                        bytes
                    })?;
                }
                file.set_modified(*modified)?;
                file.set_permissions(Permissions::from_mode(*mode))
            }
        }
    }
}

fn read_only_mode(folder: &Path) -> Option<u32> {
    let mode = folder
        .symlink_metadata()
        .ok()
        .filter(|it| it.is_dir())?
        .permissions()
        .mode();
    (mode & 0o200 == 0).then_some(mode)
}

fn unreadable(cause: io::Error) -> Error {
    Error(format!("the stored files cannot be read: {cause}"))
}

/// Hooks run in folders of their own, and may write those paths down, as a virtual environment does.
struct Mover<'a> {
    finder: Regex,
    moves: Vec<(&'a Path, &'a Path)>,
}

impl<'a> Mover<'a> {
    fn new(from: &'a Roots, to: &'a Roots) -> Result<Self> {
        let pair = |area| from.of(area).zip(to.of(area));
        Ok(Self {
            finder: from.finder()?,
            moves: [Area::Checkout, Area::Tmp, Area::Home]
                .into_iter()
                .filter_map(pair)
                .collect(),
        })
    }

    fn apply(&self, text: Vec<u8>) -> Vec<u8> {
        let moved = |found: &Captures| {
            let mut moves = self.moves.iter();
            match moves.find(|(from, _)| *from.as_os_str().as_bytes() == found[0]) {
                Some((_, to)) => to.as_os_str().as_bytes().to_vec(),
                None => found[0].to_vec(),
            }
        };
        self.finder.replace_all(&text, moved).into_owned()
    }
}
