//! The same checks, with the modules that `init` has downloaded.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use landfall_core::{
    Project,
    version::{Distribution, VersionRequest},
};
use serde::Deserialize;

use super::{Subject, constraints, source, versions::version_conflict};
use crate::{
    Finding, RepoIndex,
    cache::{Content, Syntax, on_deep_stack},
    path,
    syntax::Document,
    terraform::{ConfigFile, LOCK_FILE, Locked, Module, is_config_file},
    tree::MAX_FILE_BYTES,
};

/// Whatever is past these is not looked at.
const MAX_MODULES: usize = 10_000;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Record>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record {
    /// The names of the calls that lead to it, joined by dots.
    key: String,
    source: String,
    version: Option<String>,
    dir: PathBuf,
}

/// The files that may be read, and the names that they are shown by.
struct Disk {
    checkout: PathBuf,
    data_dir: PathBuf,
    /// The project's directory in the repository.
    dir: String,
    room: u64,
}

/// Reports what only the modules that `init` downloaded reveal, also after an `init` that failed on providers.
///
/// `project_dir` is where Terraform ran, and `data_dir` its `.terraform`. Nothing outside `data_dir` and `checkout` is
/// read. `upgrades` says that `init` was told to ignore the lock file.
pub fn findings_in_downloaded_modules(
    project_dir: &Path,
    data_dir: &Path,
    checkout: &Path,
    distribution: Distribution,
    upgrades: bool,
) -> Vec<Finding> {
    let Ok(data_dir) = project_dir.join(data_dir).canonicalize() else {
        return Vec::new();
    };
    on_deep_stack(|| {
        let (checkout, project_dir) = (
            checkout.canonicalize().ok()?,
            project_dir.canonicalize().ok()?,
        );
        let disk = Disk {
            dir: project_dir
                .strip_prefix(&checkout)
                .ok()?
                .to_str()?
                .to_owned(),
            checkout,
            data_dir: data_dir.clone(),
            room: MAX_BYTES,
        };
        check(disk, &project_dir, distribution, upgrades)
    })
    .unwrap_or_default()
}

impl RepoIndex {
    /// [`findings_in_downloaded_modules`] for a project that somebody has run `init` in, in the directory that this
    /// index was read from.
    pub fn downloaded_findings(&self, checkout: &Path, project: &Project) -> Vec<Finding> {
        let root = self.root(project);
        let upgrades = constraints::upgrades(project);
        let dir = checkout.join(&root.dir);
        findings_in_downloaded_modules(
            &dir,
            &dir.join(".terraform"),
            checkout,
            root.distribution,
            upgrades,
        )
    }
}

fn check(
    mut disk: Disk,
    project_dir: &Path,
    distribution: Distribution,
    upgrades: bool,
) -> Option<Vec<Finding>> {
    let manifest = disk.read(&disk.data_dir.join("modules/modules.json"))?.1;
    let manifest: Manifest = serde_json::from_slice(&manifest).ok()?;
    let records: HashMap<_, _> = manifest
        .modules
        .iter()
        .map(|it| (it.key.as_str(), it))
        .collect();
    // The manifest keeps calls that have since been removed, so it is the code that is walked.
    let mut pending = VecDeque::from([(String::new(), project_dir.to_owned())]);
    let mut seen = HashSet::from([disk.dir.clone()]);
    let mut modules = Vec::new();
    let mut origins = HashMap::new();
    while let Some((key, dir)) = pending.pop_front().filter(|_| modules.len() < MAX_MODULES) {
        let Some(mut module) = disk.module(&dir, distribution) else {
            continue;
        };
        for index in 0..module.calls.len() {
            let call = &module.calls[index];
            let key = if key.is_empty() {
                call.name.clone()
            } else {
                format!("{key}.{}", call.name)
            };
            let Some(record) = records.get(key.as_str()) else {
                continue;
            };
            let Ok(dir) = project_dir.join(&record.dir).canonicalize() else {
                continue;
            };
            let Some(name) = disk.name(&dir) else {
                continue;
            };
            if seen.insert(name.clone()) {
                if dir.starts_with(&disk.data_dir) {
                    let (file, line, _) = module.site(call);
                    let origin = match origins.get(&*module.dir) {
                        Some((_, outer)) if record.source.starts_with('.') => String::clone(outer),
                        _ => format!("{file}:{line} takes from {}", record.shown_source()),
                    };
                    origins.insert(
                        name.clone(),
                        (format!("module.{}", key.replace('.', ".module.")), origin),
                    );
                }
                pending.push_back((key, dir));
            }
            module.calls[index].dir = Some(name.into());
        }
        modules.push(module);
    }
    let lock = disk.read(&project_dir.join(LOCK_FILE));
    let lock = lock.map(|(_, bytes)| <Document as Content>::parse(Some(&bytes), Syntax::Hcl));
    let findings = |modules: Vec<&Module>| {
        let request = VersionRequest {
            distribution,
            pinned: None,
            version_file: None,
            required: modules
                .iter()
                .flat_map(|it| it.located_versions())
                .collect(),
        };
        let subject = Subject {
            dir: &disk.dir,
            distribution,
            upgrades,
            modules,
            partial: Vec::new(),
            downloaded: origins.keys().map(String::as_str).collect(),
            locked: lock.iter().flat_map(Locked::all).collect(),
        };
        let mut findings = subject.check();
        findings.extend(source::unheard_of(&subject));
        findings.extend(version_conflict(&request));
        findings
    };
    let known = findings(
        modules
            .iter()
            .filter(|it| !origins.contains_key(&*it.dir))
            .collect(),
    );
    let mut findings = findings(modules.iter().collect());
    let top = path::child(&disk.dir, ".terraform/");
    findings.retain_mut(|finding| {
        let text = format!("{}: {}", finding.file, finding.message);
        let file = text.find(&top).and_then(|at| text[at..].split(':').next());
        let Some((address, origin)) = file.and_then(|file| origins.get(path::parent(file))) else {
            return false;
        };
        let place = (&finding.code, &finding.file, finding.line);
        let is_new = known
            .iter()
            .all(|it| (&it.code, &it.file, it.line) != place);
        finding.message += &format!(
            " {} is a file of `{address}`, which {origin}.",
            file.unwrap_or_default()
        );
        is_new
    });
    findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    Some(findings)
}

impl Record {
    /// Without the user and the options of a URL, which may be credentials.
    fn shown_source(&self) -> String {
        let (address, query) = self.source.split_once('?').unwrap_or((&self.source, ""));
        let address = match (address.split_once("://"), address.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
            _ => address.to_owned(),
        };
        let reference = query
            .split('&')
            .find_map(|option| option.strip_prefix("ref="));
        match self.version.as_deref().or(reference) {
            Some(version) => format!("`{address}` at `{version}`"),
            None => format!("`{address}`"),
        }
    }
}

impl Disk {
    /// For a path that is free of links. `None` when it may not be read.
    fn name(&self, real: &Path) -> Option<String> {
        match real.strip_prefix(&self.data_dir) {
            Ok(inside) => Some(path::child(
                &self.dir,
                &format!(".terraform/{}", inside.to_str()?),
            )),
            Err(_) => Some(real.strip_prefix(&self.checkout).ok()?.to_str()?.to_owned()),
        }
    }

    /// The name and the bytes of a regular file.
    fn read(&mut self, file: &Path) -> Option<(String, Vec<u8>)> {
        let real = file.canonicalize().ok()?;
        let name = self.name(&real)?;
        let about = real
            .metadata()
            .ok()
            .filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
        self.room = self.room.checked_sub(about.len())?;
        let mut bytes = Vec::new();
        fs::File::open(real)
            .ok()?
            .take(about.len())
            .read_to_end(&mut bytes)
            .ok()?;
        Some((name, bytes))
    }

    /// `None` unless all of its files can be read, since what it lacks may be in the others.
    fn module(&mut self, dir: &Path, distribution: Distribution) -> Option<Module> {
        let entries = fs::read_dir(dir).ok()?.flatten();
        let mut names: Vec<_> = entries
            .filter_map(|it| it.file_name().into_string().ok())
            .collect();
        names.retain(|name| is_config_file(name) && !dir.join(name).is_dir());
        names.sort_unstable();
        let mut files = Vec::new();
        let mut paths = HashMap::new();
        for name in &names {
            let (path, bytes) = self.read(&dir.join(name))?;
            paths.insert(name.as_str(), path);
            files.push((
                name.as_str(),
                Arc::new(ConfigFile::parse(Some(&bytes), Syntax::of(name))),
            ));
        }
        Some(Module::declared(
            &self.name(dir)?,
            &files,
            distribution,
            |name| paths[name].clone(),
        ))
    }
}
