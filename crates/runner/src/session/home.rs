//! A private `HOME` in which the operator's files appear. What tools rewrite is copied, and the rest is linked.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use landfall_toolchain::providers::without_plugin_cache;

use crate::disk;

pub const GIT_CREDENTIALS: &str = ".git-credentials";
/// Folders in which tools keep tokens and caches beside their configuration.
const REWRITTEN: [&str; 11] = [
    ".aws",
    ".azure",
    ".config",
    ".docker",
    ".gnupg",
    ".helm",
    ".kube",
    ".local",
    ".oci",
    ".ssh",
    ".terraform.d",
];
/// Folders that start empty.
const FRESH: [&str; 3] = [".cache", "logs", "plugin-cache"];
const LARGEST_COPY: u64 = 1 << 20;
/// Within one folder of the home. Past this, the rest is linked.
const MOST_COPIES: usize = 200;
/// Copies are dated so far back that a later change shows.
const UNCHANGED: Duration = Duration::from_secs(946_684_800);

/// Earlier sources win: `additions` go before a file's text, and hooks' files replace the operator's.
pub fn populate_home(
    home: &Path,
    hooks: Option<&Path>,
    originals: &[PathBuf],
    additions: &[(&str, String)],
) -> io::Result<()> {
    fs::create_dir(home)?;
    for from in hooks.into_iter().flat_map(disk::entries) {
        adopt(&from, home, &mut { MOST_COPIES })?;
    }
    for from in originals {
        let name = disk::name(from);
        let is_copied = if from.is_dir() {
            name == FRESH[0] || REWRITTEN.contains(&name)
        } else {
            name.starts_with('.')
        };
        adopt(from, home, &mut if is_copied { MOST_COPIES } else { 0 })?;
    }
    for (name, addition) in additions {
        let text = disk::read_text(&home.join(name)).unwrap_or_default();
        if !text.contains(addition) {
            disk::remove(&home.join(name))?;
            create(
                &home.join(name),
                (addition.clone() + &text).as_bytes(),
                None,
            )?;
        }
    }
    Ok(())
}

/// Writes the CLI configuration `from` to `to` without its shared plugin cache. Does nothing if it names none.
pub fn drop_plugin_cache(from: &Path, to: &Path) -> io::Result<bool> {
    let text = disk::read_text(from).unwrap_or_default();
    let edited = without_plugin_cache(&text);
    if edited != text {
        disk::remove(to)?;
        create(to, edited.as_bytes(), None)?;
    }
    Ok(edited != text)
}

fn adopt(from: &Path, into: &Path, copies_left: &mut usize) -> io::Result<()> {
    let (Some(name), Ok(metadata)) = (from.file_name(), from.metadata()) else {
        return Ok(());
    };
    let to = into.join(name);
    let is_taken = to.symlink_metadata().is_ok();
    if metadata.is_dir() && (disk::is_real_dir(&to) || (!is_taken && *copies_left > 0)) {
        *copies_left = copies_left.saturating_sub(1);
        fs::create_dir_all(&to)?;
        if FRESH.contains(&disk::name(from)) {
            return Ok(());
        }
        let mut inside: Vec<_> = disk::entries(from).collect();
        inside.sort_by_key(|path| path.is_dir());
        return inside
            .iter()
            .try_for_each(|path| adopt(path, &to, copies_left));
    }
    if is_taken {
        return Ok(());
    }
    // A link stays one: it may lead to a mounted token that is renewed during the run.
    let is_copied = *copies_left > 0 && metadata.len() <= LARGEST_COPY && !from.is_symlink();
    match is_copied.then(|| disk::read(from)).flatten() {
        Some(content) => {
            *copies_left -= 1;
            create(&to, &content, Some(metadata.permissions()))
        }
        None => symlink(from, to),
    }
}

fn create(path: &Path, mut content: &[u8], permissions: Option<fs::Permissions>) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    io::copy(&mut content, &mut file)?;
    file.set_modified(SystemTime::UNIX_EPOCH + UNCHANGED)?;
    permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))
}

pub fn keep_changes(home: &Path, kept: &Path) -> io::Result<()> {
    for (path, metadata) in disk::files_under(home, |dir| FRESH.contains(&disk::name(dir))) {
        let is_changed =
            metadata.is_file() && metadata.modified()? != SystemTime::UNIX_EPOCH + UNCHANGED;
        if let Ok(relative) = path.strip_prefix(home)
            && is_changed
            && relative != Path::new(GIT_CREDENTIALS)
        {
            let to = kept.join(relative);
            fs::create_dir_all(to.parent().unwrap_or(kept))?;
            fs::rename(&path, to)?;
        }
    }
    Ok(())
}
