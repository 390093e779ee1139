//! The files that a Terragrunt unit's configuration may consist of, and what their text says of dependencies.
//!
//! Nothing is evaluated, and a doubt is settled for one file or reference too many.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use crate::{disk, output::pattern};

pub const UNIT: &str = "terragrunt.hcl";

pub struct Source {
    pub path: PathBuf,
    /// It only fits a path that is partly computed.
    pub is_guess: bool,
    text: String,
}

/// The configurations in `dir` that a script names. If it computes the name, any may be meant.
pub fn named_by(script: &str, dir: &Path) -> Vec<PathBuf> {
    let is_configuration = |file: &PathBuf| {
        let name = disk::name(file);
        name.ends_with(".hcl") && !name.starts_with('.') && name != UNIT
    };
    let (named, others): (Vec<_>, _) = disk::entries(dir)
        .filter(is_configuration)
        .partition(|it| script.contains(disk::name(it)));
    if named.is_empty() && !script.contains(UNIT) {
        others
    } else {
        named
    }
}

/// The unit's own file, and those that it includes or reads.
pub fn of_unit(root: &Path, file: &Path) -> Vec<Source> {
    let dir = file.parent().unwrap_or(root);
    let is_cache =
        |dir: &Path| matches!(disk::name(dir), ".git" | ".terraform" | ".terragrunt-cache");
    let all = std::cell::LazyCell::new(|| disk::files_under(root, is_cache));
    let mut pending = vec![
        (file.to_owned(), false),
        (file.with_added_extension("json"), false),
    ];
    let mut tails = BTreeSet::new();
    let mut guesses = Vec::new();
    let mut seen = BTreeSet::new();
    let mut sources = Vec::new();
    while let Some((path, is_guess)) = pending.pop().or_else(|| guesses.pop()) {
        let real = path.canonicalize().ok();
        if !real.is_some_and(|real| seen.insert(real)) {
            continue;
        }
        let Some(source) = disk::read_text(&path).map(|text| Source::new(path, is_guess, &text))
        else {
            continue;
        };
        for (tail, is_whole) in source.named_files() {
            let folders = source.path.ancestors().skip(1).chain(dir.ancestors());
            let folders = folders.filter(|folder| folder.starts_with(root));
            let found = folders.map(|folder| (folder.join(tail.trim_start_matches('/')), is_guess));
            if is_guess { &mut guesses } else { &mut pending }.extend(found);
            let tail = tail.rsplit("./").next().unwrap_or(tail);
            if !is_whole && tails.insert(tail.to_owned()) {
                let fits = |path: &&PathBuf| {
                    let is_other_unit = disk::name(path) == UNIT && tail.len() <= UNIT.len() + 1;
                    !is_other_unit && path.to_string_lossy().ends_with(tail)
                };
                let paths = all.iter().map(|(path, _)| path);
                guesses.extend(paths.filter(fits).map(|path| (path.clone(), true)));
            }
        }
        sources.push(source);
    }
    sources
}

impl Source {
    fn new(path: PathBuf, is_guess: bool, text: &str) -> Self {
        // In a heredoc, such a line is still filled in.
        let is_comment = |line: &&str| {
            let line = line.trim_start();
            (line.starts_with('#') || line.starts_with("//")) && !line.contains("${")
        };
        let lines = text.trim_start_matches('\u{feff}').lines();
        let text = lines
            .filter(|line| !is_comment(line))
            .collect::<Vec<_>>()
            .join("\n");
        Self {
            path,
            is_guess,
            text,
        }
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.text.contains(word)
    }

    /// The end of each configuration file's path, and whether that is all of it.
    fn named_files(&self) -> Vec<(&str, bool)> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"config_path\s*=\s*"[^"]*"|find_in_parent_folders\(\s*(\))|(")?(?:%\w)?([\w./@+-]*\.hcl(?:\.json)?)\\?""#,
            )
        });
        static READ: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?m)^\s*include\b[^{=\n]*\{|read_terragrunt_config\("#));
        let mut named = Vec::new();
        for found in NAME.captures_iter(&self.text) {
            let is_whole = found.get(2).is_some() && !found[0].contains('%');
            named.extend(found.get(1).map(|_| (UNIT, true)));
            named.extend(found.get(3).map(|tail| (tail.as_str(), is_whole)));
        }
        if READ.find_iter(&self.text).count() > named.len() {
            named.push((".hcl", false));
        }
        named
    }

    /// The names of its `dependency` blocks.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        static BLOCK: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?m)^\s*dependency\s+"?([\w-]+)"?\s*\{"#));
        let blocks = BLOCK.captures_iter(&self.text);
        blocks.filter_map(|block| Some(block.get(1)?.as_str()))
    }

    /// What it reads below `dependency`, each as far as it is spelt out: `["net", "outputs", "id"]`.
    pub fn references(&self) -> impl Iterator<Item = Vec<&str>> {
        const STEP: &str = r#"\.([\w-]+)|\["([\w./-]+)"\]"#;
        static STEPS: LazyLock<Regex> = LazyLock::new(|| pattern(STEP));
        static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
            let whole = r"(?:[.=(,]|\bin)\s*dependency\s*(?:[),:}]|$)";
            pattern(&format!(
                r"(?m)\bdependency(?<steps>(?:{STEP})+|\[)|{whole}"
            ))
        });
        REFERENCE.captures_iter(&self.text).map(|reference| {
            let steps = STEPS.captures_iter(reference.name("steps").map_or("", |it| it.as_str()));
            steps
                .filter_map(|step| Some(step.get(1).or(step.get(2))?.as_str()))
                .collect()
        })
    }
}
