//! `landfall inspect`: what the server would make of a repository.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write as _,
    fs,
    io::{self, Write as _},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use landfall_core::{
    Project, ProjectId, RepoDir,
    version::{Distribution, LocatedConstraint, Version},
};
use landfall_inspect::{Deleted, Finding, Selected, Severity, UnknownInput, version_conflict};
use serde::Serialize;

use crate::workdir::{ToolArgs, Workdir};

#[derive(clap::Args)]
pub struct InspectArgs {
    /// Show the projects at or below this directory.
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Show only the projects that the change since the merge base with this revision reaches.
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,
    /// First write the missing provider `source` into every module that lacks it.
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    tools: ToolArgs,
}

#[derive(Serialize)]
struct Report {
    projects: Vec<Row>,
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deleted: Vec<Deleted>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    id: ProjectId,
    distribution: Distribution,
    version: Option<Version>,
    constraints: Vec<LocatedConstraint>,
    modules: Vec<RepoDir>,
    depends_on: BTreeSet<RepoDir>,
    reasons: Vec<String>,
    /// Empty when its inputs are complete.
    unknown_inputs: Vec<UnknownInput>,
}

pub fn run(args: &InspectArgs) -> anyhow::Result<ExitCode> {
    let report = inspect(args)?;
    let text = if args.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.table()
    };
    if let Err(error) = io::stdout().write_all(text.as_bytes())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        return Err(error.into());
    }
    let has_errors = report
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Error);
    Ok(if has_errors {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn inspect(args: &InspectArgs) -> anyhow::Result<Report> {
    let open = || Workdir::open(&args.dir, &args.tools.terraform, args.base.as_deref());
    if args.fix {
        fix(&open()?)?;
    }
    let workdir = open()?;
    let Workdir { index, catalog, .. } = &workdir;
    let change = args
        .base
        .as_deref()
        .map(|base| workdir.change_since(base))
        .transpose()?;
    let mut selected = match &change {
        Some(change) => index.reached(catalog, &change.files)?,
        None => index.all(catalog),
    };
    selected.retain(|selected| workdir.contains(&selected.project.id.dir));

    let all: Vec<_> = index
        .all(catalog)
        .into_iter()
        .map(|selected| selected.project)
        .collect();
    let upstream: HashMap<_, _> = all
        .iter()
        .map(|project| &project.id)
        .zip(index.upstream(catalog, &all)?)
        .collect();
    let toolchains = args.tools.toolchains()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut report = Report {
        projects: Vec::new(),
        findings: Vec::new(),
        deleted: Vec::new(),
    };
    // Choosing searches `PATH`, and a repository has only a few different requests.
    let mut chosen = HashMap::new();
    for Selected { project, reasons } in selected {
        let request = index.version(&project);
        let texts = |all: &[LocatedConstraint]| {
            all.iter()
                .map(|it| it.constraint.clone())
                .collect::<Vec<_>>()
        };
        let asked = (
            request.pinned.clone(),
            texts(request.version_file.as_slice()),
            texts(&request.required),
        );
        let choose = || {
            runtime
                .block_on(toolchains.choose(&request))
                .ok()
                .map(|choice| choice.release.version)
        };
        let version = chosen
            .entry((request.distribution, asked))
            .or_insert_with(choose)
            .clone();
        report.findings.extend(
            index
                .findings(&project)
                .into_iter()
                .chain(version_conflict(&request))
                .chain(index.downloaded_findings(&workdir.root, &project)),
        );
        report.findings.extend(
            change
                .iter()
                .flat_map(|change| index.stranded(&change.base, &project)),
        );
        report.projects.push(Row {
            distribution: request.distribution,
            version,
            constraints: request
                .version_file
                .into_iter()
                .chain(request.required)
                .collect(),
            modules: index.modules(&project),
            depends_on: upstream
                .get(&project.id)
                .into_iter()
                .flatten()
                .map(|&at| all[at].id.dir.clone())
                .collect(),
            reasons,
            unknown_inputs: index.unknown_inputs(&project),
            id: project.id,
        });
    }
    if let Some(change) = &change
        && let Some(base_catalog) = &change.base_catalog
    {
        report.deleted = index.deleted(&change.base, base_catalog, &change.files);
        report
            .deleted
            .retain(|deleted| workdir.contains(&deleted.id.dir));
    }
    // A shared module's mistake is found through each project that uses it.
    report
        .findings
        .sort_by(|a, b| (&a.file, a.line, &a.message).cmp(&(&b.file, b.line, &b.message)));
    report.findings.dedup();
    Ok(report)
}

fn fix(workdir: &Workdir) -> anyhow::Result<()> {
    let all = workdir
        .index
        .all(&workdir.catalog)
        .into_iter()
        .map(|selected| selected.project);
    let projects: Vec<Project> = all
        .filter(|project| workdir.contains(&project.id.dir))
        .collect();
    for edit in workdir.index.fixes(&projects) {
        let file = workdir.root.join(&edit.file);
        let written = if edit.is_new {
            fs::File::create_new(file)
        } else {
            fs::File::create(file)
        };
        written
            .and_then(|mut file| file.write_all(edit.text.as_bytes()))
            .with_context(|| format!("cannot write {}", edit.file))?;
        eprintln!("Fixed {}", edit.file);
    }
    Ok(())
}

impl Report {
    fn table(&self) -> String {
        let header = [
            "DIR",
            "WORKSPACE",
            "NAME",
            "VERSION",
            "MODULES",
            "DEPENDS ON",
            "REASON",
        ]
        .map(str::to_owned);
        let rows: Vec<_> = self.projects.iter().map(Row::cells).collect();
        let columns: Vec<_> = (0..header.len())
            .filter_map(|column| {
                let widest = rows
                    .iter()
                    .map(|row| row[column].chars().count())
                    .max()
                    .filter(|width| *width > 0)?;
                Some((column, widest.max(header[column].len())))
            })
            .collect();
        let mut text = if rows.is_empty() {
            "No projects.\n".to_owned()
        } else {
            String::new()
        };
        let header = (!rows.is_empty()).then_some(&header);
        for row in header.into_iter().chain(&rows) {
            let cells: Vec<_> = columns
                .iter()
                .map(|&(column, width)| format!("{:width$}", row[column]))
                .collect();
            let _ = writeln!(text, "{}", cells.join("  ").trim_end());
        }
        for Deleted {
            id,
            resources,
            moved_to,
        } in &self.deleted
        {
            let _ = match moved_to {
                Some(dir) => writeln!(text, "\n{} is moved to {dir}.", id.dir),
                None if resources.is_empty() => writeln!(text, "\n{} is deleted.", id.dir),
                None => writeln!(
                    text,
                    "\n{} is deleted, and leaves behind {}.",
                    id.dir,
                    resources.join(", ")
                ),
            };
        }
        for row in self
            .projects
            .iter()
            .filter(|row| !row.unknown_inputs.is_empty())
        {
            let ProjectId {
                dir,
                workspace,
                name,
            } = &row.id;
            let project = match name {
                Some(name) => name.to_string(),
                None if workspace.is_default() => dir.to_string(),
                None => format!("{dir} in the workspace {workspace}"),
            };
            let _ = writeln!(text, "\nThe inputs of {project} are not complete:");
            for unknown in &row.unknown_inputs {
                let _ = writeln!(text, "  {unknown}");
            }
        }
        for Finding {
            code,
            severity,
            file,
            line,
            message,
        } in &self.findings
        {
            let severity = if *severity == Severity::Error {
                "error"
            } else {
                "warning"
            };
            let _ = writeln!(text, "\n{file}:{line}: {severity}: {code}\n  {message}");
        }
        // A file's name or text must not steer the terminal.
        text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
    }
}

impl Row {
    fn cells(&self) -> [String; 7] {
        let version = self
            .version
            .as_ref()
            .map_or_else(|| "(none fits)".to_owned(), Version::to_string);
        [
            self.id.dir.to_string(),
            self.id.workspace.to_string(),
            self.id
                .name
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            format!("{} {version}", self.distribution.binary_name()),
            if self.modules.is_empty() {
                String::new()
            } else {
                self.modules.len().to_string()
            },
            self.depends_on
                .iter()
                .map(RepoDir::as_str)
                .collect::<Vec<_>>()
                .join(", "),
            self.reasons.first().cloned().unwrap_or_default(),
        ]
    }
}
