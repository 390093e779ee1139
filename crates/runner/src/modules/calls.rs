//! The module calls whose `source` is written out. Finding them blocks.

use std::path::{Component, Path, PathBuf};

use hcl_edit::structure::{Block, Body};
use landfall_core::module_source::ModuleSource;

use crate::{configuration::Installed, disk};

/// Parsing a larger file could take longer than a download.
const LARGEST_PARSED: usize = 256 << 10;
/// Ends a module that calls itself.
const DEEPEST: usize = 16;

/// A module to be read. Its paths are from the root module's directory.
pub struct Visit {
    pub key: String,
    pub dir: PathBuf,
    /// The download that it lies in, and that its local calls may not leave. Empty for the repository.
    pub package: PathBuf,
}

impl Visit {
    pub fn root() -> Self {
        Self {
            key: String::new(),
            dir: PathBuf::new(),
            package: PathBuf::new(),
        }
    }
}

#[derive(Default)]
pub struct Found {
    pub local: Vec<Installed>,
    pub remote: Vec<Remote>,
}

pub struct Remote {
    pub key: String,
    pub written: String,
    pub source: ModuleSource,
    pub version: Option<String>,
}

/// Follows local calls from `pending`, until it has found `most`.
pub fn walk(root: &Path, mut pending: Vec<Visit>, most: usize) -> Found {
    let mut found = Found::default();
    while let Some(visit) = pending.pop() {
        let mut blocks = module_blocks(&root.join(&visit.dir));
        blocks.sort_by(|(one, _), (other, _)| one.cmp(other));
        // A second block of one name is an override, or a mistake.
        for same_name in blocks.chunk_by(|(one, _), (other, _)| one == other) {
            let [(name, block)] = same_name else { continue };
            let text = |name| {
                block
                    .body
                    .get_attribute(name)
                    .map(|it| it.value.as_str().map(str::to_owned))
            };
            let (Some(Some(written)), version @ (None | Some(Some(_)))) =
                (text("source"), text("version"))
            else {
                continue;
            };
            let key = if visit.key.is_empty() {
                name.clone()
            } else {
                format!("{}.{name}", visit.key)
            };
            if key.split('.').count() > DEEPEST || found.local.len() + found.remote.len() >= most {
                return found;
            }
            if let Some(source) = ModuleSource::parse(&written) {
                let version = version.flatten();
                found.remote.push(Remote {
                    key,
                    written,
                    source,
                    version,
                });
            } else if ModuleSource::is_local(&written)
                && !written.contains('\\')
                && version.is_none()
            {
                let dir = joined(&visit.dir, &written);
                // Terraform records where a link leads.
                let is_linked = root.join(&dir).canonicalize().ok()
                    != Some(disk::without_dots(&root.join(&dir)));
                if is_linked || !dir.starts_with(&visit.package) || dir.as_os_str().is_empty() {
                    continue;
                }
                found.local.push(Installed {
                    key: key.clone(),
                    source: written,
                    version: None,
                    dir: dir.clone(),
                });
                pending.push(Visit {
                    key,
                    dir,
                    package: visit.package.clone(),
                });
            }
        }
    }
    found
}

fn module_blocks(dir: &Path) -> Vec<(String, Block)> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "_-".contains(it))
    };
    let files = disk::entries(dir).filter(|it| {
        it.extension()
            .is_some_and(|end| end == "tf" || end == "tofu")
    });
    let texts = files.filter_map(|path| disk::read_text(&path));
    let texts = texts.filter(|text| {
        text.len() <= LARGEST_PARSED && text.contains("module") && text.contains("source")
    });
    let bodies = texts.filter_map(|text| text.trim_start_matches('\u{feff}').parse::<Body>().ok());
    let named = |block: Block| match &block.labels[..] {
        [name] if block.has_ident("module") && is_name(name) => {
            Some((name.as_str().to_owned(), block))
        }
        _ => None,
    };
    bodies
        .flat_map(Body::into_blocks)
        .filter_map(named)
        .collect()
}

/// Without dots, except those that lead out of the root module's directory.
fn joined(dir: &Path, source: &str) -> PathBuf {
    let mut path = dir.to_owned();
    for part in Path::new(source).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
            other => path.push(other),
        }
    }
    path
}
