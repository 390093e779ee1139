//! The commands that an answer offers, ready to be pasted.

use std::collections::BTreeMap;

use landfall_core::{ProjectId, comment::Target};

use crate::{
    Reporter,
    markdown::{code, quote, selector, short_name},
};

/// With more projects than this, a command that names them is too long to be read.
pub(crate) const MOST_SELECTED: usize = 8;

impl Reporter {
    pub(crate) fn to_paste(&self, words: &str) -> String {
        code(format!("{} {words}", self.executable_name))
    }

    /// The fewest commands that select just these projects, or the first of many. One comment takes
    /// either names, or directories in one workspace.
    pub(crate) fn to_paste_for(&self, verb: &str, projects: &[ProjectId]) -> String {
        self.to_paste_with(verb, projects, "")
    }

    pub(crate) fn destroy_to_paste(&self, projects: &[ProjectId]) -> String {
        self.to_paste_with("plan", projects, " -- -destroy")
    }

    fn to_paste_with(&self, verb: &str, projects: &[ProjectId], arguments: &str) -> String {
        if let [only] = projects {
            return self.to_paste(&format!("{verb} {}{arguments}", selector(only)));
        }
        let mut by_workspace = BTreeMap::<_, String>::new();
        for project in projects.iter().take(MOST_SELECTED) {
            let (workspace, flag) = match &project.name {
                Some(name) => (None, format!(" -p {name}")),
                None => (
                    Some(&project.workspace),
                    format!(" -d {}", quote(project.dir.as_str())),
                ),
            };
            *by_workspace.entry(workspace).or_default() += &flag;
        }
        let commands = by_workspace.into_iter().map(|(workspace, flags)| {
            self.to_paste(&match workspace.filter(|it| !it.is_default()) {
                Some(workspace) => {
                    format!("{verb}{flags} -w {}{arguments}", quote(workspace.as_str()))
                }
                None => format!("{verb}{flags}{arguments}"),
            })
        });
        let commands = commands.collect::<Vec<_>>().join(" and ");
        match projects.len() > MOST_SELECTED {
            true => format!("{commands}, and so on"),
            false => commands,
        }
    }

    /// For many projects it is a plan of everything, which is shorter and does no harm.
    pub(crate) fn plan_to_paste(&self, projects: &[ProjectId]) -> String {
        match projects.len() {
            1..=MOST_SELECTED => self.to_paste_for("plan", projects),
            _ => self.to_paste("plan"),
        }
    }

    /// An apply of all but `projects` and what is `excluded` already, where that is allowed and short.
    pub(crate) fn apply_all_but(
        &self,
        projects: &[ProjectId],
        excluded: &[impl ToString],
    ) -> Option<String> {
        let words = excluded.iter().map(ToString::to_string);
        let flags: String = words
            .chain(projects.iter().map(short_name))
            .map(|word| format!(" --exclude {}", quote(&word)))
            .collect();
        (!self.disable_apply_all && projects.len() <= MOST_SELECTED)
            .then(|| self.to_paste(&format!("apply{flags}")))
    }
}

/// A target as it is written in a comment.
pub(crate) fn flags_of(target: &Target) -> String {
    let flags = [
        ("-p", target.project.as_deref()),
        ("-d", target.dir.as_ref().map(|it| it.as_str())),
        ("-w", target.workspace.as_ref().map(|it| it.as_str())),
    ];
    let given = flags
        .into_iter()
        .filter_map(|(flag, value)| Some(format!("{flag} {}", quote(value?))));
    given.collect::<Vec<_>>().join(" ")
}
