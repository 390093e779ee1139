//! Sets of paths, present or yet to be added, that a project depends on.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use landfall_core::{
    RepoDir,
    inputs::{Inputs, Watch},
    patterns::FilePatterns,
};

use crate::{
    eval::{self, Value},
    path,
    terraform::{LOCK_FILE, is_config_file, is_var_file},
    tree::Tree,
};

/// One of the changed paths that is an input, if there is any. A submodule counts when an input lies in it.
pub fn first_touched<'a>(inputs: &Inputs, changed: &'a [String]) -> Option<&'a str> {
    let changes = Changes::new(changed);
    inputs
        .0
        .iter()
        .find_map(|watch| changes.first(watch, |_| true))
}

/// Whether one of them is `top` or lies in it, and is not just a folder or a pattern that is wide enough to cover it.
pub fn points_into(inputs: &Inputs, top: &str) -> bool {
    inputs.0.iter().any(|watch| match watch {
        Watch::Module(it) | Watch::Settings(it) | Watch::Path(it) | Watch::Entry(it) => {
            path::is_within(it, top)
        }
        Watch::Patterns(dir, patterns) => {
            (fixed_parts(dir, patterns).iter()).any(|it| path::is_within(it, top))
        }
    })
}

pub(crate) fn is_settings_file(name: &str) -> bool {
    is_var_file(name)
        || [
            LOCK_FILE,
            "terragrunt.hcl",
            "terragrunt.hcl.json",
            "terragrunt.values.hcl",
        ]
        .contains(&name)
}

/// The files of a tree that a watch covers.
pub(crate) fn covered_files(watch: &Watch, tree: &Tree) -> Vec<String> {
    match watch {
        Watch::Module(dir) | Watch::Settings(dir) => tree
            .names(dir)
            .filter(|name| covers_name(watch, name))
            .map(|name| path::child(dir, name))
            .collect(),
        Watch::Path(top) => tree.files_within(top),
        Watch::Entry(_) => Vec::new(),
        Watch::Patterns(dir, patterns) => {
            let files = outermost(fixed_parts(dir, patterns))
                .into_iter()
                .flat_map(|top| tree.files_within(&top));
            let matches = matcher(dir, patterns);
            files.filter(|file| matches(file)).collect()
        }
    }
}

fn covers_name(watch: &Watch, name: &str) -> bool {
    if matches!(watch, Watch::Module(_)) {
        is_config_file(name)
    } else {
        is_settings_file(name)
    }
}

/// Patterns that cannot be read match everything, since nothing may be missed.
pub(crate) fn matcher(dir: &RepoDir, patterns: &[String]) -> impl Fn(&str) -> bool + use<> {
    let patterns = FilePatterns::under(dir, patterns).ok();
    move |file| {
        patterns
            .as_ref()
            .is_none_or(|patterns| patterns.matches(file))
    }
}

/// For each pattern, the path that its matches lie within.
fn fixed_parts(dir: &RepoDir, patterns: &[String]) -> Vec<String> {
    let includes = patterns
        .iter()
        .map(|pattern| pattern.trim())
        .filter(|pattern| !pattern.starts_with('!'));
    includes
        .filter_map(|pattern| match pattern.find(['*', '?', '[', '\\']) {
            Some(wild) if pattern[wild..].contains("..") => Some(String::new()),
            Some(wild) => path::join(path::of(dir), path::parent(&pattern[..wild])),
            None => path::join(path::of(dir), pattern),
        })
        .collect()
}

fn outermost(mut paths: Vec<String>) -> Vec<String> {
    paths.sort_unstable();
    paths.dedup_by(|inner, outer| path::is_within(inner, outer));
    paths
}

/// Changed files, indexed so that a watch looks only at those that it could cover.
pub(crate) struct Changes<'a> {
    pub sorted: Vec<&'a str>,
    by_dir: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Changes<'a> {
    pub fn new(changed: &'a [String]) -> Self {
        let mut sorted: Vec<_> = changed.iter().map(String::as_str).collect();
        sorted.sort_unstable();
        let mut by_dir = HashMap::<_, Vec<_>>::new();
        for file in &sorted {
            by_dir.entry(path::parent(file)).or_default().push(*file);
        }
        Self { sorted, by_dir }
    }

    fn within(&self, top: &str) -> impl Iterator<Item = &'a str> {
        let itself = self
            .sorted
            .binary_search(&top)
            .ok()
            .map(|index| self.sorted[index]);
        itself
            .into_iter()
            .chain(path::below(&self.sorted, top).iter().copied())
    }

    /// A changed path that `inner` is or lies in. Where a directory is expected, that is a submodule or a link.
    fn around(&self, inner: &str) -> Option<&'a str> {
        let found = path::ancestors(inner).find_map(|dir| self.sorted.binary_search(&dir).ok());
        found.map(|index| self.sorted[index])
    }

    pub fn first(&self, watch: &Watch, counts: impl Fn(&str) -> bool) -> Option<&'a str> {
        let around = |inner: &str| self.around(inner).filter(|file| counts(file));
        match watch {
            Watch::Module(dir) | Watch::Settings(dir) => (self.by_dir.get(&**dir))
                .into_iter()
                .flatten()
                .copied()
                .find(|file| covers_name(watch, path::name(file)) && counts(file))
                .or_else(|| around(dir)),
            Watch::Path(top) => self
                .within(top)
                .find(|file| counts(file))
                .or_else(|| around(top)),
            Watch::Entry(name) => around(name),
            Watch::Patterns(dir, patterns) => {
                let parts = fixed_parts(dir, patterns);
                // Whether a path that is named in full is excluded again is for the matcher to say.
                let outer = |top: &String| {
                    around(top).filter(|file| {
                        file != top || !patterns.iter().any(|it| it.trim().starts_with('!'))
                    })
                };
                if let Some(outer) = parts.iter().find_map(outer) {
                    return Some(outer);
                }
                let tops = outermost(parts);
                let mut candidates = tops.iter().flat_map(|top| self.within(top)).peekable();
                candidates.peek()?;
                let matches = matcher(dir, patterns);
                candidates.find(|file| matches(file) && counts(file))
            }
        }
    }
}

/// A path that an expression names, as far as it is known.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Named {
    /// Absolute, or relative to wherever the tool runs.
    pub path: String,
    /// A `fileset` pattern below it.
    pub pattern: Option<String>,
}

impl Named {
    /// Each path that a value may be. For one with an unknown part, the directory that is known.
    pub fn all(value: &Value) -> Vec<Self> {
        value.cases().iter().filter_map(Self::new).collect()
    }

    /// Whether each file of the repository that a value may name is known.
    pub fn is_exact(value: &Value) -> bool {
        value.cases().iter().all(|case| {
            let start = case.prefix();
            !matches!(case, Value::Unknown(_)) || eval::is_outside(start) || start.starts_with("~/")
        })
    }

    pub fn new(value: &Value) -> Option<Self> {
        let text = value.to_text();
        let start = text.as_deref().unwrap_or(value.prefix());
        let is_whole =
            text.is_some() || start.ends_with(eval::CHECKOUT) || start == eval::WORKING_DIR;
        let path = if is_whole {
            start
        } else {
            &start[..=start.rfind('/')?]
        };
        (!path.is_empty()).then(|| Self {
            path: path.to_owned(),
            pattern: None,
        })
    }

    /// What the path matches, if it has a wildcard.
    pub fn as_glob(&self) -> Option<Self> {
        let wild = self.path.find(['*', '?'])?;
        let (dir, pattern) = match self.path[..wild].rfind('/') {
            Some(slash) => (&self.path[..slash], &self.path[slash + 1..]),
            None => (".", &*self.path),
        };
        Self::set(&Value::text(dir), &Value::text(pattern)).pop()
    }

    /// What `fileset(dir, pattern)` may list.
    pub fn set(dir: &Value, pattern: &Value) -> Vec<Self> {
        let listed = |(dir, pattern): (&Value, &Value)| {
            let start = pattern.prefix();
            let mut named = Self::new(dir)?;
            match (dir, pattern) {
                (Value::Text(_), Value::Text(_)) if !start.contains('{') => {
                    named.pattern = Some(start.to_owned())
                }
                (Value::Text(_), _) => {
                    let fixed = &start[..start.find(['*', '?', '[', '{']).unwrap_or(start.len())];
                    named.path = format!("{}/{}", named.path, path::parent(fixed));
                }
                _ => {}
            }
            Some(named)
        };
        let pairs =
            (dir.cases().iter()).flat_map(|dir| pattern.cases().iter().map(move |it| (dir, it)));
        pairs.filter_map(listed).collect()
    }

    pub fn watch(&self, tree: &Tree, working_dir: &str, watches: &mut Vec<Watch>) {
        let Some(located) = eval::locate(working_dir, &self.path) else {
            return;
        };
        let Some(pattern) = &self.pattern else {
            return watch_path(tree, &located, watches);
        };
        let Some(dir) = follow(tree, &located, watches)
            .as_deref()
            .and_then(path::repo_dir)
        else {
            return;
        };
        // A leading `./` keeps a `!` from excluding.
        let patterns: Arc<[String]> = Arc::new([format!("./{pattern}")]);
        let matches = matcher(&dir, &patterns);
        for top in fixed_parts(&dir, &patterns) {
            let is_wanted = |link: &&String| matches(link) || tree.file(link).is_none();
            for link in tree.links_below(&top).iter().filter(is_wanted) {
                watch_path(tree, link, watches);
            }
            let depth = |path: &str| path.split('/').filter(|it| !it.is_empty()).count();
            let is_reached = |submodule: &&String| {
                path::is_within(submodule, &top)
                    && (pattern.contains("**")
                        || depth(submodule) < depth(path::of(&dir)) + depth(pattern))
            };
            let reached = tree.submodules().keys().filter(is_reached);
            watches.extend(reached.map(|submodule| Watch::Entry(submodule.as_str().into())));
            if tree.resolve(&top).is_some_and(|found| found.path != top) {
                watch_path(tree, &top, watches);
            }
        }
        watches.push(Watch::Patterns(dir, patterns));
    }
}

/// Where a path really is. The links on the way there are watched.
pub(crate) fn follow(tree: &Tree, path: &str, watches: &mut Vec<Watch>) -> Option<String> {
    let Some(found) = tree.resolve(path) else {
        watches.push(Watch::Path(path.into()));
        return None;
    };
    watches.extend(
        found
            .through
            .into_iter()
            .map(|step| Watch::Entry(step.into())),
    );
    Some(found.path)
}

/// Watches a file or a directory, and whatever the links at or below it lead to.
pub(crate) fn watch_path(tree: &Tree, path: &str, watches: &mut Vec<Watch>) {
    let mut pending = vec![path];
    let mut seen = HashSet::new();
    while let Some(path) = pending.pop() {
        let Some(real) = follow(tree, path, watches) else {
            continue;
        };
        pending.extend(
            tree.links_below(&real)
                .iter()
                .map(String::as_str)
                .filter(|link| seen.insert(*link)),
        );
        watches.push(Watch::Path(real.into()));
    }
}
