//! All that the result of `init` depends on, and that result itself.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use hcl_edit::{
    Decorate,
    structure::{Block, Body},
};
use landfall_core::version::Release;
use regex::Regex;
use serde::Deserialize;

use super::place::LOCK_FILE;
use crate::{disk, host::Env, output::pattern};

/// Parsing a larger file could take longer than `init`.
const LARGEST_PARSED: usize = 256 << 10;

pub struct InitInputs {
    pub release: Release,
    pub args: Vec<String>,
    pub env: Env,
    pub dir: PathBuf,
    pub data_dir: PathBuf,
    pub cli_config: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Module {
    source: String,
    dir: PathBuf,
}

impl InitInputs {
    /// `None` when another `init` might give another result although nothing here has changed.
    pub fn digest(&self) -> Option<String> {
        let env_args = ["TF_CLI_ARGS", "TF_CLI_ARGS_init"]
            .iter()
            .filter_map(|name| self.env.get(*name));
        let args: Vec<_> = env_args
            .flat_map(|text| shlex::Shlex::new(text))
            .chain(self.args.iter().cloned())
            .collect();
        let upgrades = args
            .iter()
            .any(|arg| matches!(arg.trim_start_matches('-'), "upgrade" | "upgrade=true"));

        let manifest = match disk::read(&self.data_dir.join("modules/modules.json")) {
            Some(json) => serde_json::from_slice(&json).ok()?,
            None => Manifest::default(),
        };
        let is_local = |module: &Module| module.source.is_empty() || module.source.starts_with('.');
        let providers = locked_providers(&self.dir);
        let floats = !manifest.modules.iter().all(is_local)
            || providers.iter().any(|provider| !provider.is_pinned)
            || self.data_dir.join("plugins").exists();
        if (upgrades && floats)
            || !providers
                .iter()
                .all(|provider| provider.is_installed(&self.data_dir))
        {
            return None;
        }

        let mut facts = BTreeSet::from([format!("{:?}", (&self.release, &args, &self.env))]);
        let results =
            ["terraform.tfstate", "modules/modules.json"].map(|name| self.data_dir.join(name));
        // An argument may name a file of backend settings.
        let named = args.iter().map(|arg| {
            self.dir
                .join(arg.split_once('=').map_or(arg.as_str(), |(_, value)| value))
        });
        for path in results
            .into_iter()
            .chain([self.dir.join(LOCK_FILE), self.cli_config.clone()])
            .chain(named)
        {
            let content = disk::read(&path);
            if content.is_none() && path.is_file() && path != self.cli_config {
                return None;
            }
            facts.insert(format!(
                "{} {:?}",
                disk::name(&path),
                content.map(disk::sha256)
            ));
        }
        let dirs: BTreeSet<_> = manifest
            .modules
            .iter()
            .map(|module| self.dir.join(&module.dir))
            .chain([self.dir.clone()])
            .collect();
        for dir in dirs {
            dir.is_dir().then_some(())?;
            for path in disk::entries(&dir) {
                let found = file_facts(&path)?;
                facts.extend(
                    found
                        .iter()
                        .map(|fact| format!("{} {fact}", path.display())),
                );
            }
        }
        Some(disk::sha256(format!("{facts:?}")))
    }
}

/// What a file says about backends, modules and providers.
fn file_facts(path: &Path) -> Option<Vec<String>> {
    let name = disk::name(path);
    if ![".tf", ".tofu", ".tf.json", ".tofu.json"]
        .iter()
        .any(|end| name.ends_with(end))
    {
        return Some(Vec::new());
    }
    let text = disk::read_text(path)?;
    let body = (text.len() <= LARGEST_PARSED && !name.ends_with(".json"))
        .then(|| text.parse::<Body>().ok())
        .flatten();
    let facts = match body {
        // An empty `.tofu` file still replaces its `.tf` twin.
        Some(body) => body
            .blocks()
            .flat_map(block_facts)
            .chain(name.ends_with(".tofu").then(String::new))
            .collect(),
        None => vec![text],
    };
    // Sources and backends may be built from variables, whose values come from anywhere.
    let is_computed = |fact: &String| fact.contains("var.") || fact.contains("local.");
    (!facts.iter().any(is_computed)).then_some(facts)
}

fn block_facts(block: &Block) -> Vec<String> {
    let label = block.labels.first().map_or("", |label| label.as_str());
    let value = |name| {
        let mut value = block.body.get_attribute(name)?.value.clone();
        value.decor_mut().clear();
        Some(value.to_string())
    };
    match block.ident.as_str() {
        "terraform" => vec![block.body.to_string()],
        "module" => vec![format!(
            "module {label} {:?} {:?}",
            value("source"),
            value("version")
        )],
        "provider" => vec![format!("provider {label} {:?}", value("version"))],
        "check" => block.body.blocks().flat_map(block_facts).collect(),
        "import" => vec![format!("import {:?} {:?}", value("to"), value("provider"))],
        "resource" | "data" | "ephemeral" | "action" => {
            vec![format!(
                "uses {:?} {:?}",
                label.split('_').next(),
                value("provider")
            )]
        }
        _ => Vec::new(),
    }
}

pub struct LockedProvider {
    address: String,
    version: String,
    /// The configuration allows no other version.
    is_pinned: bool,
}

impl LockedProvider {
    pub fn is_installed(&self, data_dir: &Path) -> bool {
        let platforms = disk::entries(
            &data_dir
                .join("providers")
                .join(&self.address)
                .join(&self.version),
        );
        platforms.into_iter().any(|platform| platform.is_dir())
    }
}

pub fn locked_providers(dir: &Path) -> Vec<LockedProvider> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"provider\s+"([^"]+)"\s*\{\s*version\s*=\s*"([^"]+)"(?:\s*constraints\s*=\s*"([^"]*)")?"#,
        )
    });
    let text = disk::read_text(&dir.join(LOCK_FILE)).unwrap_or_default();
    let entry = |found: regex::Captures| LockedProvider {
        address: found[1].to_owned(),
        version: found[2].to_owned(),
        is_pinned: found.get(3).is_some_and(|all| {
            all.as_str()
                .split(", ")
                .any(|constraint| constraint == &found[2])
        }),
    };
    ENTRY.captures_iter(&text).map(entry).collect()
}
