//! A module's resources inherit only default provider configurations, and it can pass on only those that it is given.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Subject, finding};
use crate::{
    Finding, Severity,
    terraform::{Module, ProviderRef},
};

const CODE: &str = "provider-not-passed";

/// The configurations that a module must be given, each with a place that needs it.
type Needs<'a> = BTreeMap<&'a ProviderRef, (&'a str, usize)>;

pub fn check(subject: &Subject) -> Vec<Finding> {
    let needs: HashMap<_, _> = subject
        .sound()
        .map(|module| (&module.dir, (module, needs(module))))
        .collect();
    let mut findings = Vec::new();
    for module in subject.sound() {
        for call in &module.calls {
            let Some((child, needs)) = call.dir.as_ref().and_then(|dir| needs.get(dir)) else {
                continue;
            };
            if needs.is_empty() {
                continue;
            }
            // Two local names may stand for one provider.
            let requirements = child.requirements();
            let identify = |provider: &ProviderRef| {
                let source = requirements
                    .get(provider.name.as_str())
                    .and_then(|it| it.source.as_deref());
                (
                    subject.address(&provider.name, source),
                    provider.alias.clone(),
                )
            };
            let (file, line, map) = module.site(call);
            let given = map.into_iter().flatten().map(|passed| &passed.inside);
            let given: HashSet<_> = given
                .chain(child.providers().map(|it| &it.item.provider))
                .map(identify)
                .collect();
            for (provider, (used_in, used_at)) in needs
                .iter()
                .filter(|(it, _)| !given.contains(&identify(it)))
            {
                let cause = match provider.alias {
                    Some(_) => "An alias is never inherited",
                    None => {
                        "A default configuration that a module passes on or declares is not inherited"
                    }
                };
                let message = format!(
                    "`module.{}` is not given the provider configuration `{provider}`, which it needs at \
                     {used_in}:{used_at}. {cause}: add `{provider} = {provider}` to this call's `providers` map.",
                    call.name
                );
                findings.push(finding(CODE, Severity::Error, (file, line), message));
            }
        }
        // A directory with no provider block at all is likely to be given them by some tool.
        if *module.dir == *subject.dir
            && !subject.is_partial(module)
            && module.providers().next().is_some()
        {
            let declared: HashSet<_> = module
                .requirements()
                .into_values()
                .flat_map(|it| &it.item.aliases)
                .collect();
            let aliases = needs[&module.dir]
                .1
                .iter()
                .filter(|(it, _)| it.alias.is_some() && !declared.contains(**it));
            findings.extend(aliases.map(|(provider, place)| {
                let message =
                    format!("There is no provider configuration `{provider}`. Add a `provider` block with that alias.");
                finding(CODE, Severity::Error, *place, message)
            }));
        }
    }
    findings
}

fn needs(module: &Module) -> Needs<'_> {
    let mut needs = Needs::new();
    for (file, _, passed) in module.calls.iter().map(|call| module.site(call)) {
        needs.extend(
            passed
                .into_iter()
                .flatten()
                .map(|passed| (&passed.outside, (file, passed.line))),
        );
    }
    for requirement in module.requirements().into_values() {
        needs.extend(
            requirement
                .item
                .aliases
                .iter()
                .map(|alias| (alias, (requirement.file, requirement.line))),
        );
    }
    for resource in module
        .resources()
        .filter(|resource| resource.provider.alias.is_some())
    {
        needs.insert(&resource.item.provider, (resource.file, resource.line));
    }
    for block in module.providers() {
        needs.remove(&block.provider);
    }
    needs
}
