//! A project gets one version of each provider, which every module and the lock file must accept.

use std::collections::BTreeMap;

use landfall_core::{
    Project,
    version::{Constraints, can_all_hold, parse_version},
    workflow::Step,
};

use super::{Subject, finding};
use crate::{Finding, Severity, path, terraform::LOCK_FILE};

struct Wish<'a> {
    constraints: Constraints,
    text: &'a str,
    place: (&'a str, usize),
}

pub fn check(subject: &Subject) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (address, wishes) in wishes(subject) {
        let provider = address
            .split_once('/')
            .map_or(&*address, |(_, short)| short);
        let hold = |wishes: &[&Wish]| {
            can_all_hold(
                &wishes
                    .iter()
                    .map(|wish| &wish.constraints)
                    .collect::<Vec<_>>(),
            )
        };
        let all: Vec<_> = wishes.iter().collect();
        if !hold(&all) {
            // The first that cannot join those before it, and if one of them is enough to exclude it, that one.
            let counts: Vec<_> = (1..=all.len()).collect();
            let (earlier, rest) =
                all.split_at(counts.partition_point(|&count| hold(&all[..count])));
            let rival = earlier
                .iter()
                .find(|other| !hold(&[other, rest[0]]))
                .map(std::slice::from_ref);
            let involved = rival.unwrap_or(earlier).iter().chain(&rest[..1]);
            let list: Vec<_> = involved
                .map(|it| format!("`{}` at {}:{}", it.text, it.place.0, it.place.1))
                .collect();
            let message = format!(
                "No version of the provider `{provider}` meets {}. A project gets one version for all its modules: widen \
                 one of these constraints.",
                list.join(" and ")
            );
            findings.push(finding(
                "provider-constraint-conflict",
                Severity::Error,
                rest[0].place,
                message,
            ));
        } else if let Some(locked) = subject
            .locked
            .iter()
            .find(|locked| locked.address == address && !subject.upgrades)
            && let Ok(version) = parse_version(&locked.version)
            && version.pre.is_empty()
            && let Some(wish) = wishes
                .iter()
                .find(|wish| !wish.constraints.allows(&version))
        {
            let message = format!(
                "This asks for `{provider}` `{}`, but {}:{} locks it at {version}. Run `terraform init -upgrade` in `{}` \
                 and commit the lock file.",
                wish.text,
                path::child(subject.dir, LOCK_FILE),
                locked.line,
                path::shown(subject.dir),
            );
            findings.push(finding(
                "lock-file-mismatch",
                Severity::Error,
                wish.place,
                message,
            ));
        }
    }
    findings
}

/// Each provider's address, with all its constraints as one text.
pub fn joined(subject: &Subject) -> impl Iterator<Item = (String, String)> {
    wishes(subject).into_iter().map(|(address, wishes)| {
        let all = Constraints::all(wishes.iter().map(|it| &it.constraints));
        (address, all.to_string())
    })
}

/// By provider address.
fn wishes<'a>(subject: &Subject<'a>) -> BTreeMap<String, Vec<Wish<'a>>> {
    let mut wishes = BTreeMap::<_, Vec<_>>::new();
    for module in subject.sound() {
        let requirements = module.requirements();
        let required = requirements
            .iter()
            .map(|(name, it)| (*name, it.file, &it.item.version));
        let configured = module
            .providers()
            .map(|it| (it.item.provider.name.as_str(), it.file, &it.item.version));
        for (name, file, version) in required.chain(configured) {
            let Some(version) = version else { continue };
            let Ok(constraints) = Constraints::for_provider(&version.text) else {
                continue;
            };
            let address = subject.address(
                name,
                requirements.get(name).and_then(|it| it.source.as_deref()),
            );
            wishes.entry(address).or_default().push(Wish {
                constraints,
                text: &version.text,
                place: (file, version.line),
            });
        }
    }
    wishes
}

/// Whether the workflow tells `init` to ignore the lock file.
pub fn upgrades(project: &Project) -> bool {
    project
        .workflow
        .iter()
        .flat_map(|workflow| &workflow.plan)
        .any(|step| match step {
            Step::BuiltIn { extra_args, .. } => extra_args
                .iter()
                .any(|arg| arg.ends_with("-upgrade") || arg.ends_with("-upgrade=true")),
            Step::Run { script, .. } => script.command.contains("-upgrade"),
            Step::SetEnv { value, .. } => value.contains("-upgrade"),
            _ => false,
        })
}
