//! Paths inside a repository, as cleaned strings with `/` between segments. The root is the empty string.

use landfall_core::RepoDir;

/// Joins and cleans without looking at any file, as Terraform does. `None` when the result leaves the repository.
pub fn join(dir: &str, relative: &str) -> Option<String> {
    let mut joined = dir.to_owned();
    for segment in relative.split('/') {
        match segment {
            "" | "." => {}
            ".." if joined.is_empty() => return None,
            ".." => joined.truncate(parent(&joined).len()),
            _ => {
                if !joined.is_empty() {
                    joined.push('/');
                }
                joined.push_str(segment);
            }
        }
    }
    Some(joined)
}

pub fn child(dir: &str, name: &str) -> String {
    if dir.is_empty() {
        name.to_owned()
    } else {
        [dir, name].join("/")
    }
}

/// The directory and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn parent(path: &str) -> &str {
    split(path).0
}

pub fn name(path: &str) -> &str {
    split(path).1
}

/// `dir`, then each directory above it, ending with the root.
pub fn ancestors(dir: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(dir), |dir| (!dir.is_empty()).then(|| parent(dir)))
}

/// Whether `path` is `dir` or lies below it.
pub fn is_within(path: &str, dir: &str) -> bool {
    dir.is_empty()
        || path
            .strip_prefix(dir)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The way from the directory `from` to `to`.
pub fn relative(from: &str, to: &str) -> String {
    let ups = ancestors(from)
        .take_while(|dir| !is_within(to, dir))
        .count();
    let shared = ancestors(from).nth(ups).unwrap_or_default();
    let mut segments = vec![".."; ups];
    segments.extend(
        to[shared.len()..]
            .split('/')
            .filter(|segment| !segment.is_empty()),
    );
    shown(&segments.join("/")).to_owned()
}

/// The part of a sorted list that lies below `dir`.
pub fn below<'a, T: AsRef<str>>(sorted: &'a [T], dir: &str) -> &'a [T] {
    if dir.is_empty() {
        return sorted;
    }
    let prefix = [dir, "/"].concat();
    let rest = &sorted[sorted.partition_point(|path| path.as_ref() < prefix.as_str())..];
    &rest[..rest.partition_point(|path| path.as_ref().starts_with(&prefix))]
}

pub fn shown(dir: &str) -> &str {
    if dir.is_empty() { "." } else { dir }
}

pub fn of(dir: &RepoDir) -> &str {
    if dir.is_root() { "" } else { dir.as_str() }
}

/// `None` for a name that no project may have.
pub fn repo_dir(dir: &str) -> Option<RepoDir> {
    dir.parse().ok()
}
