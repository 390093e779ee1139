//! The versions that a project's files ask for.

use std::collections::{BTreeMap, VecDeque};

use landfall_core::{
    Project,
    upgrade::{Asked, AskedModule, provider_key},
};

use crate::{RepoIndex, repo_index::Root, syntax::Expr};

/// Calls multiply with their depth, and may go round in a circle.
const MOST_CALLS: usize = 1000;

impl RepoIndex {
    pub fn asked(&self, project: &Project) -> Asked {
        let root = self.root(project);
        let providers = self.provider_wishes(&root).into_iter();
        Asked {
            version: self.version(project),
            providers: providers
                .map(|(address, wish)| (provider_key(&address).to_owned(), wish))
                .collect(),
            modules: self.remote_calls(&root),
        }
    }

    pub(crate) fn remote_calls(&self, root: &Root) -> BTreeMap<String, AskedModule> {
        let source = self.terragrunt(&root.dir).and_then(|it| it.source.clone());
        let mut found: BTreeMap<_, _> = source.map(|it| (String::new(), it)).into_iter().collect();
        let tops = self.top_modules(root).into_iter();
        let mut callers: VecDeque<_> = tops.map(|module| (String::new(), module)).collect();
        let mut budget = 0..MOST_CALLS;
        while let Some((prefix, module)) = callers.pop_front() {
            for (call, _) in module.calls.iter().zip(&mut budget) {
                let key = format!("{prefix}{}", call.name);
                if let Some(dir) = &call.dir {
                    let called = self.module(dir, root.distribution);
                    callers.extend(called.map(|it| (format!("{key}."), it)));
                    continue;
                }
                let blocks = || module.blocks(call).rev().map(|it| it.item);
                let source = blocks().find_map(|it| it.source.as_ref());
                let version = blocks().find_map(|it| it.version.as_ref());
                let asked = source
                    .and_then(Expr::literal)
                    .and_then(|source| AskedModule::new(source, version.and_then(Expr::literal)));
                found.extend(asked.map(|it| (key, it)));
            }
        }
        found
    }
}
