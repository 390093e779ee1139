//! A project runs with one release, which its version file and every module must accept.

use landfall_core::version::{
    Constraints, LocatedConstraint, VersionRequest, can_all_hold, parse_version,
};

use super::finding;
use crate::{Finding, Severity};

/// The server says this when it chooses a version, so it is not among a project's findings.
pub fn version_conflict(request: &VersionRequest) -> Option<Finding> {
    let parsed: Vec<Constraints> = (request.required.iter())
        .flat_map(|each| each.constraint.parse())
        .collect();
    if can_all_hold(&parsed.iter().collect::<Vec<_>>()) {
        return None;
    }
    let last = request.required.last()?;
    let list: Vec<_> = request.required.iter().map(located).collect();
    let message = format!(
        "No {} version meets {}. Widen one of these constraints.",
        request.distribution,
        list.join(" and ")
    );
    Some(finding(
        "version-conflict",
        Severity::Error,
        (&last.file, last.line),
        message,
    ))
}

pub fn excluded_file(request: &VersionRequest) -> Option<Finding> {
    let file = request
        .version_file
        .as_ref()
        .filter(|_| request.pinned.is_none())?;
    let text = file.constraint.as_str();
    let wanted: Constraints = match parse_version(text) {
        // Terraform checks a prerelease by the release that it leads to.
        Ok(version) if !version.pre.is_empty() => {
            format!("{}.{}.{}", version.major, version.minor, version.patch).parse()
        }
        // To version managers, `1.5` is the newest 1.5.x.
        Ok(_) if text.matches('.').count() < 2 => format!("~> {text}.0").parse(),
        _ => text.parse(),
    }
    .ok()?;
    let excluding = request.required.iter().find(|required| {
        (required.constraint.parse::<Constraints>()).is_ok_and(|it| !can_all_hold(&[&wanted, &it]))
    })?;
    let message = format!(
        "This file asks for {} `{text}`, which {} excludes. Change one of the two.",
        request.distribution,
        located(excluding)
    );
    Some(finding(
        "version-file-excluded",
        Severity::Error,
        (&file.file, file.line),
        message,
    ))
}

fn located(it: &LocatedConstraint) -> String {
    format!("`{}` at {}:{}", it.constraint, it.file, it.line)
}
