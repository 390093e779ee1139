//! A module inherits only default provider configurations, and can pass on only those that it has.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Subject, finding};
use crate::{
    Finding, Severity,
    terraform::{Module, ProviderRef},
};

const CODE: &str = "provider-not-passed";

#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// In `configuration_aliases`, or an alias that is used: the caller must pass it.
    Always,
    /// A default configuration that is passed on, which a caller's `providers` map cuts off by leaving it out.
    WithMap,
}

type Needs<'a> = BTreeMap<&'a ProviderRef, (Need, (&'a str, usize))>;

pub fn check(subject: &Subject) -> Vec<Finding> {
    let needs: HashMap<_, _> = subject.modules.iter().map(|module| (&module.dir, needs(module))).collect();
    let mut findings = Vec::new();
    for module in &subject.modules {
        for call in &module.calls {
            let Some(needs) = call.dir.as_ref().and_then(|dir| needs.get(dir)) else { continue };
            let (file, line, map) = module.site(call);
            let passed: HashSet<_> = map.into_iter().flatten().map(|passed| &passed.inside).collect();
            for (provider, (need, (used_in, used_at))) in needs.iter().filter(|(it, _)| !passed.contains(**it)) {
                let cause = match (&provider.alias, passed.is_empty()) {
                    (_, true) if *need == Need::WithMap => continue,
                    (Some(_), _) => "An alias is never inherited",
                    (None, true) => "What is listed in `configuration_aliases` is never inherited",
                    (None, false) => "A `providers` map cuts off the default configurations that it leaves out",
                };
                let message = format!(
                    "`module.{}` is not given the provider configuration `{provider}`, which it needs at \
                     {used_in}:{used_at}. {cause}: add `{provider} = {provider}` to this call's `providers` map.",
                    call.name
                );
                findings.push(finding(CODE, Severity::Error, (file, line), message));
            }
        }
        if *module.dir == subject.root.dir && !subject.is_partial(module) {
            let declared: HashSet<_> = module.requirements().into_values().flat_map(|it| &it.item.aliases).collect();
            let aliases = needs[&module.dir].iter().filter(|(it, _)| it.alias.is_some() && !declared.contains(**it));
            findings.extend(aliases.map(|(provider, (_, place))| {
                let message =
                    format!("There is no provider configuration `{provider}`. Add a `provider` block with that alias.");
                finding(CODE, Severity::Error, *place, message)
            }));
        }
    }
    findings
}

/// The configurations that a module uses and does not have a block for.
fn needs(module: &Module) -> Needs<'_> {
    let mut needs = Needs::new();
    for (file, _, passed) in module.calls.iter().map(|call| module.site(call)) {
        for passed in passed.into_iter().flatten() {
            let need = if passed.outside.alias.is_some() { Need::Always } else { Need::WithMap };
            needs.insert(&passed.outside, (need, (file, passed.line)));
        }
    }
    for requirement in module.requirements().into_values() {
        needs.extend(
            requirement.item.aliases.iter().map(|it| (it, (Need::Always, (requirement.file, requirement.line)))),
        );
    }
    for resource in module.resources().filter(|resource| resource.provider.alias.is_some()) {
        needs.insert(&resource.item.provider, (Need::Always, (resource.file, resource.line)));
    }
    for block in module.providers() {
        needs.remove(&block.provider);
    }
    needs
}
