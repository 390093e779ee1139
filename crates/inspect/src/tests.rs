mod findings;
mod graph;
mod inputs;
mod selection;
mod syntax;
mod terragrunt;
mod trees;
mod versions;

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use landfall_core::{
    Project, Sha, Workspace,
    config::{Catalog, RepoRules},
    settings::Settings,
};
use tempfile::TempDir;

use crate::{Estate, Facts, Options, ParseCache, Tree};

const RESOURCE: &str = "resource \"terraform_data\" \"main\" {}\n";

/// A repository in a temporary directory.
struct Repo {
    dir: TempDir,
    options: Options,
}

impl Repo {
    fn new(files: &[(&str, &str)]) -> Self {
        let repo = Self {
            dir: TempDir::new().unwrap(),
            options: Options::default(),
        };
        repo.write(files);
        repo
    }

    fn with_flags(self, flags: &[(&str, &str)]) -> Self {
        Self {
            options: Options::from(&Settings::from_values(flags.iter().copied()).unwrap()),
            ..self
        }
    }

    fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A text that starts with `-> ` makes a symlink.
    fn write(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            let file = self.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            match text.strip_prefix("-> ") {
                Some(target) => symlink(target, file).unwrap(),
                None => fs::write(file, text).unwrap(),
            }
        }
    }

    fn remove(&self, file: &str) {
        fs::remove_file(self.path().join(file)).unwrap();
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "gc.auto=0",
        ]);
        let output = git.args(args).current_dir(self.path()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn commit(&self) -> Sha {
        self.git(&["init", "-q"]);
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "change"]);
        self.git(&["rev-parse", "HEAD"]).parse().unwrap()
    }

    fn at(&self, commit: &Sha, cache: &ParseCache) -> Estate {
        Estate::new(
            Tree::from_git(&self.path().join(".git"), commit).unwrap(),
            cache,
            self.options.clone(),
        )
        .unwrap()
    }

    fn estate(&self) -> Estate {
        Estate::new(
            Tree::from_dir(self.path()).unwrap(),
            &ParseCache::default(),
            self.options.clone(),
        )
        .unwrap()
    }

    fn all(&self) -> Vec<String> {
        projects(&self.estate())
            .iter()
            .map(|project| project.id.dir.to_string())
            .collect()
    }

    fn reached(&self, changed: &[&str]) -> Vec<String> {
        let estate = self.estate();
        let reached = estate.reached(&catalog(&estate), &owned(changed)).unwrap();
        reached
            .iter()
            .map(|selected| selected.project.id.dir.to_string())
            .collect()
    }

    fn facts(&self, dir: &str) -> Facts {
        let estate = self.estate();
        estate.facts(&project(&estate, dir))
    }

    /// Each project's upstream, as `dir: dir dir`, for those that have any.
    fn edges(&self) -> Result<Vec<String>, String> {
        let estate = self.estate();
        let projects = projects(&estate);
        let upstream = estate
            .upstream(&catalog(&estate), &projects)
            .map_err(|error| error.to_string())?;
        let dir = |index: &usize| projects[*index].id.dir.as_str();
        let edges = upstream
            .iter()
            .enumerate()
            .filter(|(_, needed)| !needed.is_empty());
        Ok(edges
            .map(|(at, needed)| {
                format!(
                    "{}: {}",
                    dir(&at),
                    needed.iter().map(dir).collect::<Vec<_>>().join(" ")
                )
            })
            .collect())
    }
}

fn catalog(estate: &Estate) -> Catalog {
    estate.catalog(&RepoRules::permissive(), "main").unwrap()
}

fn projects(estate: &Estate) -> Vec<Project> {
    estate
        .all(&catalog(estate))
        .into_iter()
        .map(|selected| selected.project)
        .collect()
}

fn project(estate: &Estate, dir: &str) -> Project {
    let found = projects(estate)
        .into_iter()
        .find(|project| project.id.dir.as_str() == dir);
    found.unwrap_or_else(|| catalog(estate).unlisted(dir.parse().unwrap(), Workspace::default()))
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| (*text).to_owned()).collect()
}

fn module(name: &str, source: &str) -> String {
    format!("module \"{name}\" {{\n  source = \"{source}\"\n}}\n")
}

fn requires(constraint: &str) -> String {
    format!("terraform {{\n  required_version = \"{constraint}\"\n}}\n")
}

fn backend(key: &str) -> String {
    format!(
        "terraform {{\n  backend \"s3\" {{\n    bucket = \"states\"\n    key    = \"{key}\"\n  }}\n}}\n"
    )
}

fn local(expr: &str) -> String {
    format!("locals {{\n  value = {expr}\n}}\n")
}

const NONE: [&str; 0] = [];
