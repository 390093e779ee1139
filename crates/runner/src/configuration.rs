//! A root module and all that it calls, as `init` has left them. Reading it blocks.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use hcl_edit::structure::{Block, Body};
use landfall_core::{
    module_source::{ModuleSource, Package},
    outcome::Sources,
};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::disk;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
pub const DATA_DIR: &str = ".terraform";
/// From the data directory.
pub const MANIFEST: &str = "modules/modules.json";

/// Terraform's record of where each call's module lies.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Manifest {
    pub modules: Vec<Installed>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Installed {
    /// The names of the calls that lead to it, with dots between them. Empty for the root.
    pub key: String,
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// From the root module's directory.
    pub dir: PathBuf,
}

impl Manifest {
    /// `None` if there is one that cannot be read.
    pub fn read(data_dir: &Path) -> Option<Self> {
        match disk::read(&data_dir.join(MANIFEST)) {
            Some(json) => serde_json::from_slice(&json).ok(),
            None => Some(Self::default()),
        }
    }
}

impl Installed {
    pub fn is_downloaded(&self) -> bool {
        !self.key.is_empty() && !ModuleSource::is_local(&self.source)
    }
}

pub fn is_configuration_file(path: &Path) -> bool {
    let name = disk::name(path);
    let name = name.strip_suffix(".json").unwrap_or(name);
    name.ends_with(".tf") || name.ends_with(".tofu")
}

pub struct Configuration {
    dir: PathBuf,
    data_dir: PathBuf,
    manifest: Manifest,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

impl Configuration {
    /// `None` if any part cannot be read.
    pub fn read(dir: &Path, data_dir: &Path) -> Option<Self> {
        let manifest = Manifest::read(data_dir)?;
        let called = manifest.modules.iter().filter(|it| !it.key.is_empty());
        let dirs: BTreeSet<_> = called
            .map(|it| dir.join(&it.dir))
            .chain([dir.to_owned()])
            .collect();
        let paths = dirs
            .iter()
            .flat_map(|it| disk::entries(it))
            .filter(|it| is_configuration_file(it));
        let files = paths
            .map(|path| disk::read(&path).map(|content| (path, content)))
            .collect::<Option<_>>()?;
        Some(Self {
            dir: dir.to_owned(),
            data_dir: data_dir.to_owned(),
            manifest,
            files,
        })
    }

    /// Of its files and its lock file.
    pub fn digest(&self) -> String {
        let lock = disk::read(&self.dir.join(LOCK_FILE)).map(disk::sha256);
        let files: Vec<_> = (self.files.iter())
            .map(|(path, content)| (path, disk::sha256(content)))
            .collect();
        disk::sha256(format!("{lock:?} {files:?}"))
    }

    /// Each type that it uses is among them.
    pub fn words(&self) -> HashSet<&[u8]> {
        let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
        self.files
            .values()
            .flat_map(|content| content.split(is_gap))
            .collect()
    }

    /// Whether a higher `-parallelism` would show in nothing but calls to its providers.
    pub fn can_plan_widely(&self) -> bool {
        static REMOTE_STATE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#""terraform_remote_state"|data\s+terraform_remote_state"#));
        let record = disk::read(&self.data_dir.join("terraform.tfstate")).unwrap_or_default();
        let record: Value = serde_json::from_slice(&record).unwrap_or_default();
        let plans_here = !matches!(record["backend"]["type"].as_str(), Some("remote" | "cloud"));
        // Terraform reads other states by itself, so there must be too few to exceed ten at once.
        let single_reads = |(path, content): (&PathBuf, &Vec<u8>)| {
            let body: Body = str::from_utf8(content).ok()?.parse().ok()?;
            let is_single =
                |it: &Block| !it.body.has_attribute("count") && !it.body.has_attribute("for_each");
            let reads = body
                .get_blocks("data")
                .filter(|it| it.has_labels(&["terraform_remote_state"]));
            let count: Option<usize> = reads.map(|it| is_single(it).then_some(1)).sum();
            path.parent().filter(|it| *it == self.dir).and(count)
        };
        let readers = self
            .files
            .iter()
            .filter(|(_, content)| REMOTE_STATE.is_match(content));
        let reads: Option<usize> = readers.map(single_reads).sum();
        plans_here && reads.is_some_and(|count| count <= 10)
    }

    /// `is_downloaded` says that the root module is not the repository's either.
    pub fn sources(&self, is_downloaded: bool) -> Sources {
        static READS_MACHINE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"\bpathexpand\s*\(|file\w*\s*[(=]\s*"/"#));
        let modules = self.data_dir.join("modules");
        let source = |module: &Installed| ModuleSource::parse(&module.source);
        let may_move = |module: &Installed| match source(module).filter(ModuleSource::is_fixed) {
            // Only a package's first copy has its history.
            Some(ModuleSource {
                package: Package::Git(git),
                ..
            }) if !git.names_commit() => {
                let is_copy = |it: &&Installed| {
                    source(it).is_some_and(|it| it.package == Package::Git(git.clone()))
                };
                let mut copies = self.manifest.modules.iter().filter(is_copy);
                !copies.any(|it| {
                    git.reference
                        .iter()
                        .any(|name| is_at_tag(&modules.join(&it.key), name))
                })
            }
            fixed => fixed.is_none(),
        };
        // The repository's own code has been inspected more finely.
        let may_read_anything = |(path, content): (&PathBuf, &Vec<u8>)| {
            READS_MACHINE.is_match(content)
                || match path.starts_with(&modules) {
                    true => may_read_files(content, false),
                    // Terragrunt has copied the unit's files among its own.
                    false => is_downloaded && may_read_files(content, true),
                }
        };
        let mut downloaded = self.manifest.modules.iter().filter(|it| it.is_downloaded());
        if downloaded.any(may_move) || self.files.iter().any(may_read_anything) {
            Sources::Unknown
        } else if self.files.values().any(|it| may_read_applied(it)) {
            Sources::OtherProjects
        } else {
            Sources::Fixed
        }
    }
}

/// Whether a file may look up something that another project has made.
fn may_read_applied(content: &[u8]) -> bool {
    /// These compute their answer, or tell who is asking and where.
    const HARMLESS: [&str; 13] = [
        "archive_file",
        "aws_availability_zones",
        "aws_caller_identity",
        "aws_iam_policy_document",
        "aws_partition",
        "aws_region",
        "azuread_client_config",
        "azurerm_client_config",
        "cloudinit_config",
        "google_client_config",
        "google_iam_policy",
        "local_file",
        "template_file",
    ];
    static LOOKUP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"\b(?:data|ephemeral)(?:\s*"([\w-]+)"|\s+([\w-]+)\s+["\w-]+\s*\{)|"(?:data|ephemeral)"\s*:"#,
        )
    });
    LOOKUP.captures_iter(content).any(|found| {
        let kind = found.get(1).or(found.get(2));
        !kind.is_some_and(|kind| HARMLESS.iter().any(|it| it.as_bytes() == kind.as_bytes()))
    })
}

/// Whether downloaded code may read a file that has not come with it.
fn may_read_files(content: &[u8], is_among_others: bool) -> bool {
    static READ: LazyLock<Regex> = LazyLock::new(|| {
        let named = r#"(?:\b(?:template)?file(?:base64\w*|exists|md5|set|sha\d+)?\s*\(|\b(?:chart|filename|source_(?:dir|file|path))"?\s*[=:])"#;
        pattern(&format!(
            r#"path\.(?:root|cwd)|"external"|provisioner|{named}\s*("\$\{{path\.module\}}/\w)?"#
        ))
    });
    READ.captures_iter(content)
        .any(|found| is_among_others || found.get(1).is_none())
}

fn is_at_tag(clone: &Path, name: &str) -> bool {
    let packed = disk::read_text(&clone.join(".git/packed-refs")).unwrap_or_default();
    let has = |kind: &str| {
        let path = format!("refs/{kind}/{name}");
        clone.join(".git").join(&path).exists()
            || packed
                .lines()
                .any(|line| line.ends_with(&format!(" {path}")))
    };
    has("tags") && !has("heads") && !has("remotes/origin")
}

/// Whether `dir` is a clone whose `ref` has turned out to be a branch.
pub fn is_on_branch(dir: &Path) -> bool {
    disk::read(&dir.join(".git/HEAD")).is_some_and(|head| head.starts_with(b"ref:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With one call of `source`, whose module lies in `.terraform/modules/m`.
    fn configuration(source: &str, files: &[(&str, &str)]) -> (tempfile::TempDir, Configuration) {
        let dir = tempfile::tempdir().unwrap();
        let manifest = format!(
            r#"{{"Modules":[{{"Key":"m","Source":"{source}","Dir":".terraform/modules/m"}}]}}"#
        );
        for (name, text) in files
            .iter()
            .chain(&[(".terraform/modules/modules.json", &*manifest)])
        {
            disk::write_atomically(&dir.path().join(name), text).unwrap();
        }
        let read = Configuration::read(dir.path(), &dir.path().join(DATA_DIR)).unwrap();
        (dir, read)
    }

    const CALLED: &str = ".terraform/modules/m/main.tf";
    const READ: &str = "data \"terraform_remote_state\" \"a\" {}\n";

    #[test]
    fn what_terraform_does_by_itself_keeps_a_plan_narrow() {
        let repeated = READ.replace("{}", "{ for_each = var.all }");
        for (file, can) in [
            (("main.tf", &*READ.repeat(10)), true),
            (("main.tf", &READ.repeat(11)), false),
            (("main.tf", &repeated), false),
            (
                (
                    "main.tf.json",
                    r#"{"data": {"terraform_remote_state": {}}}"#,
                ),
                false,
            ),
            ((CALLED, READ), false),
            (
                (
                    ".terraform/terraform.tfstate",
                    r#"{"backend": {"type": "s3"}}"#,
                ),
                true,
            ),
            (
                (
                    ".terraform/terraform.tfstate",
                    r#"{"backend": {"type": "cloud"}}"#,
                ),
                false,
            ),
        ] {
            assert_eq!(
                configuration("a/b/c", &[file]).1.can_plan_widely(),
                can,
                "{file:?}"
            );
        }
    }

    #[test]
    fn downloaded_code_counts_among_the_sources() {
        let refs = ".terraform/modules/m/.git/packed-refs";
        let release = "git::https://host/a.git?ref=1.2.3";
        for (source, file, sources) in [
            (release, (refs, "0a1b refs/tags/1.2.3"), Sources::Fixed),
            (
                release,
                (refs, "0a1b refs/remotes/origin/1.2.3"),
                Sources::Unknown,
            ),
            (
                "git::https://host/a.git?ref=stable",
                (refs, "0a1b refs/tags/stable"),
                Sources::Unknown,
            ),
            (
                "a/b/c",
                (CALLED, "file(\"${path.module}/a\")"),
                Sources::Fixed,
            ),
            (
                "a/b/c",
                (CALLED, "file(\"${path.module}/../a\")"),
                Sources::Unknown,
            ),
            (
                "a/b/c",
                (CALLED, "fileset(var.dir, \"*\")"),
                Sources::Unknown,
            ),
            ("a/b/c", (CALLED, "filename = \"a\""), Sources::Unknown),
            (
                "a/b/c",
                ("main.tf", "file(pathexpand(\"~/a\"))"),
                Sources::Unknown,
            ),
            ("https://host/a.zip", (CALLED, ""), Sources::Unknown),
            ("a/b/c", (CALLED, READ), Sources::OtherProjects),
            (
                "a/b/c",
                ("main.tf", "data aws_vpc main {}"),
                Sources::OtherProjects,
            ),
            (
                "a/b/c",
                ("main.tf.json", r#"{"data": {}}"#),
                Sources::OtherProjects,
            ),
            (
                "a/b/c",
                (
                    "main.tf",
                    "# The data is here.\ndata \"aws_region\" \"own\" {}",
                ),
                Sources::Fixed,
            ),
            (
                "a/b/c",
                (CALLED, "file(\"${path.root}/a\")"),
                Sources::Unknown,
            ),
            (
                "a/b/c",
                ("main.tf", "file(\"${path.root}/a\")"),
                Sources::Fixed,
            ),
        ] {
            assert_eq!(
                configuration(source, &[file]).1.sources(false),
                sources,
                "{source} {file:?}"
            );
        }
    }
}
