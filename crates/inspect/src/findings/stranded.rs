//! Destroying a resource takes the provider configuration that made it, so the two cannot be removed together.

use std::collections::{HashMap, HashSet};

use landfall_core::Project;

use super::finding;
use crate::{
    Finding, RepoIndex, Severity,
    repo_index::Root,
    terraform::{Module, ProviderRef},
};

/// A module call of the base commit, and what has become of it.
struct Visit<'a> {
    address: String,
    before: &'a Module,
    /// `None` once it, or a call above it, has been removed.
    after: Option<&'a Module>,
}

impl RepoIndex {
    /// Finds the modules that were removed since `base` along with their own `provider` block. The places are those
    /// of the base commit.
    pub fn stranded(&self, base: &RepoIndex, project: &Project) -> Vec<Finding> {
        let root = self.root(project);
        let base_root = base.root(project);
        let tops = base
            .top_modules(&base_root)
            .into_iter()
            .zip(self.top_modules(&root));
        let mut pending: Vec<_> = tops
            .map(|(before, after)| Visit {
                address: String::new(),
                before,
                after: Some(after),
            })
            .collect();
        let mut findings = Vec::new();
        let mut seen = HashSet::new();
        let mut moved = HashSet::new();
        while let Some(Visit {
            address,
            before,
            after,
        }) = pending.pop()
        {
            if after.is_some_and(|after| !after.is_sound()) {
                continue;
            }
            let moves = after
                .into_iter()
                .flat_map(Module::configs)
                .flat_map(|config| &config.moved);
            moved.extend(moves.map(|from| format!("{address}{from}")));
            let kept: HashMap<_, _> = after
                .into_iter()
                .flat_map(|it| &it.calls)
                .map(|call| (&call.name, &call.dir))
                .collect();
            for call in &before.calls {
                let Some(child) = call
                    .dir
                    .as_ref()
                    .and_then(|dir| base.module(dir, base_root.distribution))
                else {
                    continue;
                };
                let name = format!("{address}module.{}", call.name);
                if moved.contains(&name) {
                    continue;
                }
                let now = match kept.get(&call.name) {
                    Some(dir) => match dir
                        .as_ref()
                        .and_then(|dir| self.module(dir, root.distribution))
                    {
                        None => continue,
                        now => now,
                    },
                    None => None,
                };
                if now.is_none() {
                    let passed = before.site(call).2.unwrap_or_default();
                    let own = child.providers().filter(|block| {
                        !block.is_empty || passed.iter().all(|it| it.inside != block.provider)
                    });
                    for block in own.filter(|block| {
                        base.creates_with(&base_root, child, &block.provider, &name, &moved)
                    }) {
                        let message = format!(
                            "This change removes `{name}` together with its own configuration of the provider `{}`, which \
                             Terraform needs to destroy its resources. Put the module back, move this block to the root \
                             module and apply that; then remove the module.",
                            block.provider
                        );
                        findings.push(finding(
                            "stranded-resources",
                            Severity::Error,
                            (block.file, block.line),
                            message,
                        ));
                    }
                }
                if seen.insert((&child.dir, now.map(|now| &now.dir))) {
                    pending.push(Visit {
                        address: name + ".",
                        before: child,
                        after: now,
                    });
                }
            }
        }
        findings
    }

    /// Whether a resource in or below `module` uses its configuration `provider`.
    fn creates_with(
        &self,
        root: &Root,
        module: &Module,
        provider: &ProviderRef,
        address: &str,
        moved: &HashSet<String>,
    ) -> bool {
        let mut pending = vec![(module, provider, address.to_owned())];
        let mut seen = HashSet::new();
        while let Some((module, provider, address)) = pending.pop() {
            let mut resources = module
                .resources()
                .filter(|it| it.is_managed && it.provider == *provider);
            if resources.any(|resource| !moved.contains(&format!("{address}.{}", resource.address)))
            {
                return true;
            }
            for call in &module.calls {
                let passed = module.site(call).2.unwrap_or_default();
                let is_inherited =
                    provider.alias.is_none() && passed.iter().all(|it| it.inside != *provider);
                let given = passed
                    .iter()
                    .filter(|it| it.outside == *provider)
                    .map(|it| &it.inside);
                let Some(child) = call
                    .dir
                    .as_ref()
                    .and_then(|dir| self.module(dir, root.distribution))
                else {
                    continue;
                };
                let inner = given
                    .chain(is_inherited.then_some(provider))
                    .filter(|inner| seen.insert((&child.dir, *inner)));
                pending.extend(
                    inner.map(|inner| (child, inner, format!("{address}.module.{}", call.name))),
                );
            }
        }
        false
    }
}
