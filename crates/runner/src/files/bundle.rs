//! Layers as one row of pieces: each layer's contents and then its entries, and last a header that tells them apart.

use std::{
    io::{self, BufRead, Cursor, Read},
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    Layer, Name,
    layer::Summary,
    pieces::{LARGEST_PIECE, Piece, Spool},
};
use crate::{Externals, host::Env, session::HomeChoice};

const FORMAT: u32 = 2;

/// What hooks or a run have made, for the store or a pod to carry. Cheap to clone.
#[derive(Clone)]
pub struct Bundle(Vec<Piece>);

/// What an apply has to know of its plan, beside the files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Planned {
    /// The project's directory.
    pub dir: PathBuf,
    pub home: HomeChoice,
    pub externals: Externals,
    pub names: OwnFiles,
    pub has_plan_file: bool,
    /// The resources that the plan replaces.
    pub replaced: Vec<String>,
    /// Where Terragrunt had copied a state to, and from. A layer holds no state, which moves on after the plan.
    pub state_copies: Vec<(Name, Name)>,
    /// As in [`crate::RunSpec::dated`].
    pub dated: Option<SystemTime>,
    /// What its steps have set that `init` may have needed to get providers.
    pub download_vars: Env,
}

/// The names of `$PLANFILE`, `$SHOWFILE` and `$POLICYCHECKFILE`.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnFiles {
    pub plan: String,
    pub show: String,
    pub policy: String,
}

#[derive(Default)]
pub struct Contents {
    /// What the command's pre-workflow hooks made.
    pub hooks: Option<Layer>,
    /// What was made after that, in order.
    pub steps: Vec<Layer>,
    pub planned: Option<Planned>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    hooks: Option<Extent>,
    steps: Vec<Extent>,
    planned: Option<Planned>,
}

/// A layer, with its numbers of pieces.
#[derive(Serialize, Deserialize)]
struct Extent {
    summary: Summary,
    contents: usize,
    entries: usize,
}

impl Bundle {
    pub fn from_pieces(pieces: Vec<Piece>) -> Self {
        Self(pieces)
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub(crate) fn new(contents: Contents, mut spool: Spool) -> io::Result<Self> {
        let mut pieces = Vec::new();
        let mut add = |layer: Layer| {
            let extent = Extent {
                summary: layer.summary,
                contents: layer.contents.len(),
                entries: layer.entries.len(),
            };
            pieces.extend(layer.contents.into_iter().chain(layer.entries));
            extent
        };
        let header = serde_json::to_vec(&Header {
            format: FORMAT,
            hooks: contents.hooks.map(&mut add),
            steps: contents.steps.into_iter().map(add).collect(),
            planned: contents.planned,
        })?;
        if header.len() > LARGEST_PIECE {
            return Err(io::Error::other(
                "there are too many providers or resources to list",
            ));
        }
        pieces.push(spool.add(&header)?);
        Ok(Self(pieces))
    }

    /// One that only carries bytes. Blocks.
    pub(crate) fn of_bytes(mut bytes: impl Read, mut spool: Spool) -> io::Result<Self> {
        let mut pieces = Vec::new();
        loop {
            let mut piece = Vec::new();
            if (&mut bytes)
                .take(LARGEST_PIECE as u64)
                .read_to_end(&mut piece)?
                == 0
            {
                return Ok(Self(pieces));
            }
            pieces.push(spool.add(&piece)?);
        }
    }

    pub(crate) fn into_bytes(self) -> impl Read {
        Joined {
            rest: self.0.into_iter(),
            current: Cursor::default(),
        }
    }

    /// The submodules and LFS files that a plan had.
    pub fn externals(&self) -> Externals {
        let planned = self
            .archive()
            .is_none()
            .then(|| self.contents().ok()?.planned);
        planned.flatten().map(|it| it.externals).unwrap_or_default()
    }

    /// The files and links that hooks have written in the checkout. Blocks.
    pub fn written_by_hooks(&self) -> Result<Vec<String>, crate::Error> {
        let layer = crate::hooks::layer_of(Some(self))?;
        let files = layer.map(|it| it.files_in(super::Area::Checkout));
        let files = files.transpose()?.into_iter().flatten();
        Ok(files.map(|it| it.to_string_lossy().into_owned()).collect())
    }

    /// Whether hooks have left a file in the home or in `TMPDIR`. Blocks.
    pub fn reaches_beyond_checkout(&self) -> Result<bool, crate::Error> {
        let Some(layer) = crate::hooks::layer_of(Some(self))? else {
            return Ok(false);
        };
        Ok(!layer.files_in(super::Area::Home)?.is_empty()
            || !layer.files_in(super::Area::Tmp)?.is_empty())
    }

    /// The one piece of a bundle in storage format 1, which is a tar.
    pub(crate) fn archive(&self) -> Option<&Piece> {
        const FIRST_NAME: &[u8] = b"manifest.json\0";
        let is_tar = |piece: &Piece| {
            let start = piece.read_part(0, FIRST_NAME.len());
            start.is_ok_and(|start| start == FIRST_NAME)
        };
        match self.0.as_slice() {
            [piece] if is_tar(piece) => Some(piece),
            _ => None,
        }
    }

    pub(crate) fn contents(&self) -> io::Result<Contents> {
        let damaged = || io::Error::other("it is cut off or has another format");
        let (header, mut rest) = self.0.split_last().ok_or_else(damaged)?;
        let header: Header = serde_json::from_slice(&header.read()?).map_err(|_| damaged())?;
        let mut next = |extent: Extent| {
            let mut take = |count| rest.split_off(..count).map(<[Piece]>::to_vec);
            let (contents, entries) = take(extent.contents)
                .zip(take(extent.entries))
                .ok_or_else(damaged)?;
            Ok(Layer {
                summary: extent.summary,
                contents,
                entries,
                chosen: None,
            })
        };
        let contents = Contents {
            hooks: header.hooks.map(&mut next).transpose()?,
            steps: (header.steps.into_iter().map(next)).collect::<io::Result<_>>()?,
            planned: header.planned,
        };
        if header.format != FORMAT || !rest.is_empty() {
            return Err(damaged());
        }
        Ok(contents)
    }
}

struct Joined {
    rest: std::vec::IntoIter<Piece>,
    current: Cursor<Vec<u8>>,
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty()
            && let Some(piece) = self.rest.next()
        {
            self.current = Cursor::new(piece.read()?);
        }
        self.current.read(buffer)
    }
}
