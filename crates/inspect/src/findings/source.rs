//! A provider's `source` holds for one module only. Where it is not repeated, Terraform looks under `hashicorp/`.

use std::collections::{BTreeMap, HashSet};

use super::{Subject, finding};
use crate::{
    Finding, Severity,
    terraform::{Module, Placed, Requirement},
};

/// HashiCorp's own. Another provider of the same name does not make using one of these a mistake.
const PUBLISHED: &str = "ad archive assert aws awscc azuread azurerm azurestack boundary cloudinit consul dns external \
                         google google-beta googleworkspace hcp hcs helm http kubernetes local nomad null random \
                         salesforce template terraform tfe tfmigrate time tls vault vsphere";
/// These have moved, and can still be installed from their old address.
const MOVED: &str = "alicloud github oci opc oraclepaas";

pub struct Missing<'a> {
    pub module: &'a Module,
    pub name: &'a str,
    /// Where the module first uses the provider.
    place: (&'a str, usize),
    /// What other modules call by that name, one for each source.
    pub given: Vec<Placed<'a, Requirement>>,
}

pub fn missing<'a>(subject: &Subject<'a>) -> Vec<Missing<'a>> {
    let mut existing: HashSet<_> = subject
        .locked
        .iter()
        .map(|locked| locked.address.clone())
        .collect();
    let mut given = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (name, requirement) in subject.sound().flat_map(|module| module.requirements()) {
        let Some(source) = requirement.item.source.as_deref() else {
            continue;
        };
        let address = subject.address(name, Some(source));
        existing.insert(address.clone());
        given
            .entry(name)
            .or_default()
            .entry(address)
            .or_insert(requirement);
    }
    given.retain(|name, _| {
        !existing.contains(&subject.address(name, None))
            && !PUBLISHED.split(' ').any(|it| it == *name)
    });
    let mut missing = Vec::new();
    for module in subject
        .sound()
        .filter(|module| !given.is_empty() && !subject.is_partial(module))
    {
        for (name, place) in unsourced(module) {
            let Some(given) = given.get(name) else {
                continue;
            };
            missing.push(Missing {
                module,
                name,
                place,
                given: given.values().cloned().collect(),
            });
        }
    }
    missing
}

/// The providers that downloaded modules use without a source, where no other module says which is meant.
pub fn unheard_of(subject: &Subject) -> Vec<Finding> {
    let sourced = subject
        .sound()
        .flat_map(Module::requirements)
        .filter(|(_, it)| it.source.is_some());
    let mut known: HashSet<_> = sourced.map(|(name, _)| name).collect();
    known.extend(PUBLISHED.split(' ').chain(MOVED.split(' ')));
    let is_locked = |name| {
        subject
            .locked
            .iter()
            .any(|it| it.address == subject.address(name, None))
    };
    let downloaded = subject
        .sound()
        .filter(|it| subject.downloaded.contains(&*it.dir));
    let unknown = downloaded
        .flat_map(unsourced)
        .filter(|(name, _)| !known.contains(name) && !is_locked(name));
    unknown
        .map(|(name, place)| {
            let message = format!(
                "This module uses the provider `{name}` without a `source`, so Terraform looks for `hashicorp/{name}`, \
                 which HashiCorp is not known to publish. Use a version of the module that names the source."
            );
            finding("missing-provider-source", Severity::Warning, place, message)
        })
        .collect()
}

/// The local names that a module uses without a source, each with the place to point to.
fn unsourced(module: &Module) -> BTreeMap<&str, (&str, usize)> {
    let requirements = module.requirements();
    let declared = requirements
        .iter()
        .map(|(name, it)| (*name, (it.file, it.line)));
    let mut used: Vec<_> = module
        .resources()
        .map(|it| (it.item.provider.name.as_str(), (it.file, it.line)))
        .collect();
    used.extend(
        module
            .providers()
            .map(|it| (it.item.provider.name.as_str(), (it.file, it.line))),
    );
    for (file, _, passed) in module.calls.iter().map(|call| module.site(call)) {
        used.extend(
            passed
                .into_iter()
                .flatten()
                .map(|it| (it.outside.name.as_str(), (file, it.line))),
        );
    }
    // Of several places for one name, the map keeps the last.
    used.sort_unstable_by(|a, b| b.cmp(a));
    let has_source = |name: &str| {
        requirements
            .get(name)
            .is_some_and(|requirement| requirement.source.is_some())
    };
    used.into_iter()
        .chain(declared)
        .filter(|(name, _)| !has_source(name))
        .collect()
}

impl Missing<'_> {
    pub fn source(&self) -> &str {
        self.given[0].source.as_deref().unwrap_or_default()
    }

    pub fn finding(&self, subject: &Subject) -> Finding {
        let name = self.name;
        let source = self.source();
        let other = &self.given[0];
        let or_else = if subject.downloaded.contains(&*self.module.dir) {
            " where it is published, or use a version that has it"
        } else if subject.downloaded.is_empty() {
            ", or run `landfall inspect --fix`"
        } else {
            ""
        };
        let message = format!(
            "This module uses the provider `{name}` without a `source`, so Terraform looks for `hashicorp/{name}`, while \
             {}:{} means `{source}`. A source holds only in its own module: add `{name} = {{ source = \"{source}\" }}` \
             to this module's `required_providers`{or_else}.",
            other.file, other.line
        );
        let severity = if MOVED.split(' ').any(|moved| moved == name) {
            Severity::Warning
        } else {
            Severity::Error
        };
        finding("missing-provider-source", severity, self.place, message)
    }
}
