//! `--markdown-template-overrides-dir`: Go templates that replace parts of a comment, by Atlantis's names for them.
//!
//! The wording lives in `results`. The built-in templates only place its pieces, which reach them under `.Landfall`,
//! and are run only for a part that some override touches.

mod data;
mod mentions;
mod sprig;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::{Path, PathBuf},
};

use gotmpl::{MissingKey, Template};
use mentions::Mentions;

use crate::SetupError;

const BUILT_IN: &str = include_str!("templates/built_in.tmpl");

pub(crate) struct Templates {
    set: Template,
    /// What each override mentions, and its file.
    overrides: BTreeMap<String, (Mentions, PathBuf)>,
    /// The overrides, and the built-in templates that lead to one.
    touched: BTreeSet<String>,
}

impl fmt::Debug for Templates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.overrides.keys()).finish()
    }
}

impl Templates {
    /// `None` when the directory is missing or holds no template.
    pub fn read(dir: &Path) -> Result<Option<Self>, SetupError> {
        if !dir.is_dir() {
            return Ok(None);
        }
        let listing =
            fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: BTreeSet<PathBuf> =
            listing.map_err(|error| SetupError::about(dir, error))?;
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "tmpl")
        });
        let files = paths
            .into_iter()
            .map(|path| Ok((crate::read_text(&path)?, path)));
        let files: Vec<_> = files.collect::<Result<_, SetupError>>()?;
        if files.is_empty() {
            Ok(None)
        } else {
            Self::parse(files).map(Some)
        }
    }

    /// A later file's definition replaces an earlier one's.
    fn parse(files: Vec<(String, PathBuf)>) -> Result<Self, SetupError> {
        let mut set = Template::new("")
            .funcs(sprig::functions())
            .missing_key(MissingKey::Error);
        set = set.parse(BUILT_IN).expect("the built-in templates parse");
        let mut overrides = BTreeMap::new();
        for (text, path) in files {
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            let file =
                Template::new(&path.file_name().unwrap_or_default().to_string_lossy()).parse(&text);
            let file = file.map_err(|error| SetupError::about(&path, error))?;
            for (name, tree) in file
                .templates()
                .into_iter()
                .filter_map(|name| Some((name, file.lookup(name)?)))
            {
                set = set.add_parse_tree(name, tree.clone());
                overrides.insert(name.to_owned(), (Mentions::of(tree), path.clone()));
            }
        }
        let mut touched: BTreeSet<_> = overrides.keys().cloned().collect();
        let leads_to = |name: &str, touched: &BTreeSet<String>| {
            set.lookup(name).is_some_and(|tree| {
                Mentions::of(tree)
                    .templates
                    .keys()
                    .any(|called| touched.contains(called))
            })
        };
        while let Some(name) = set
            .templates()
            .into_iter()
            .find(|name| !touched.contains(*name) && leads_to(name, &touched))
        {
            touched.insert(name.to_owned());
        }
        Ok(Self {
            set,
            overrides,
            touched,
        })
    }

    fn execute(&self, name: &str, data: &serde_json::Value) -> gotmpl::Result<String> {
        Ok(self
            .set
            .execute_template_to_string(name, &sprig::from_json(data))?
            .trim()
            .to_owned())
    }
}
