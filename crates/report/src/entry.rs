//! What the engine hands over to be worded.

use landfall_core::{ProjectId, comment::CommandName, outcome::Finding, version::Choice};
use landfall_model::{Conclusion, DeletedProject, Note};

/// One command's results.
#[derive(Debug, Clone)]
pub struct Report<'a> {
    pub command: CommandName,
    pub entries: Vec<Entry>,
    pub deleted: &'a [DeletedProject],
    /// Each pair is a project and one that depends on it.
    pub edges: Vec<(ProjectId, ProjectId)>,
    /// The pull request's other projects that still need a plan.
    pub unplanned: Vec<ProjectId>,
    /// For `--verbose`.
    pub log: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub project: ProjectId,
    pub conclusion: Conclusion,
    pub reasons: Vec<String>,
    pub choice: Option<Choice>,
    pub extra_args: Vec<String>,
    pub notes: Vec<Note>,
    pub findings: Vec<Finding>,
    pub log_url: Option<String>,
    pub lock_url: Option<String>,
}

impl Report<'_> {
    pub fn new(command: CommandName, entries: Vec<Entry>) -> Self {
        Self {
            command,
            entries,
            deleted: &[],
            edges: vec![],
            unplanned: vec![],
            log: None,
        }
    }
}

impl Entry {
    pub fn new(project: ProjectId, conclusion: Conclusion) -> Self {
        Self {
            project,
            conclusion,
            reasons: vec![],
            choice: None,
            extra_args: vec![],
            notes: vec![],
            findings: vec![],
            log_url: None,
            lock_url: None,
        }
    }
}
