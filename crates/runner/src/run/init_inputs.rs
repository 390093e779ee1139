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

use crate::{
    configuration::{Installed, LOCK_FILE, MANIFEST, Manifest, is_configuration_file},
    disk,
    error::Result,
    host::Env,
    output::pattern,
};

/// Parsing a larger file could take longer than `init`.
const LARGEST_PARSED: usize = 256 << 10;

pub struct InitInputs {
    pub release: Release,
    pub args: Vec<String>,
    pub env: Env,
    pub dir: PathBuf,
    pub data_dir: PathBuf,
    /// The lock file before `init`.
    pub lock: Option<Vec<u8>>,
    pub cli_config: PathBuf,
}

/// What an `init` has written, taken before anything else could change it. Its providers are in the store.
pub struct InitResult {
    inputs: String,
    /// From the project's directory.
    modules: BTreeSet<PathBuf>,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl InitInputs {
    /// What the `init` that has just ended wrote. `None` when another might give another result although nothing here
    /// has changed.
    pub fn result(&self) -> Option<InitResult> {
        let manifest = self.data_dir.join(MANIFEST);
        let Manifest { modules } = Manifest::read(&self.data_dir)?;
        let upgrades =
            |arg: &String| matches!(arg.trim_start_matches('-'), "upgrade" | "upgrade=true");
        let lock = disk::read(&self.dir.join(LOCK_FILE));
        let chose = self.all_args().iter().any(upgrades) || versions(&lock) != versions(&self.lock);
        let floats = chose && locked_providers(&self.dir).iter().any(|it| !it.is_pinned);
        // A remote source may name a branch, or a tag that moves.
        if floats
            || modules.iter().any(Installed::is_downloaded)
            || self.data_dir.join("plugins").exists()
        {
            return None;
        }
        let modules = modules.into_iter().map(|module| module.dir).collect();
        let read = |path: PathBuf| disk::read(&path).map(|content| (path, content));
        let files = [manifest, self.data_dir.join("terraform.tfstate")];
        let lock = lock.filter(|now| self.lock.as_ref() != Some(now));
        Some(InitResult {
            inputs: self.digest(&modules)?,
            modules,
            files: (files.into_iter().filter_map(read))
                .chain(lock.map(|content| (self.dir.join(LOCK_FILE), content)))
                .collect(),
        })
    }

    /// Writes the result again, if it is that of these inputs.
    pub fn repeat(&self, result: &InitResult) -> Result<bool> {
        if self.digest(&result.modules).as_ref() != Some(&result.inputs) {
            return Ok(false);
        }
        for (path, content) in &result.files {
            disk::write_atomically(path, content)?;
        }
        Ok(true)
    }

    fn all_args(&self) -> Vec<String> {
        let from_env = ["TF_CLI_ARGS", "TF_CLI_ARGS_init"]
            .iter()
            .filter_map(|name| self.env.get(*name));
        from_env
            .flat_map(|text| shlex::Shlex::new(text))
            .chain(self.args.iter().cloned())
            .collect()
    }

    fn digest(&self, modules: &BTreeSet<PathBuf>) -> Option<String> {
        let args = self.all_args();
        let lock = self.lock.as_ref().map(disk::sha256);
        let mut facts = BTreeSet::from([format!(
            "{:?}",
            (&self.release, &args, &self.env, &self.dir, lock)
        )]);
        // An argument may name a file of backend settings.
        let named = args.iter().map(|arg| {
            self.dir
                .join(arg.split_once('=').map_or(arg.as_str(), |(_, value)| value))
        });
        for path in named.chain([self.cli_config.clone()]) {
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
        for dir in modules
            .iter()
            .map(|it| self.dir.join(it))
            .chain([self.dir.clone()])
        {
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

fn versions(lock: &Option<Vec<u8>>) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(lock.as_deref().unwrap_or_default());
    let version = |it: LockedProvider| (it.address, it.version);
    parse_lock(&text).into_iter().map(version).collect()
}

/// What a file says about backends, modules and providers.
fn file_facts(path: &Path) -> Option<Vec<String>> {
    let name = disk::name(path);
    if !is_configuration_file(path) {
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
    pub address: String,
    pub version: String,
    /// The configuration allows no other version.
    is_pinned: bool,
}

impl LockedProvider {
    /// It holds a folder for each platform.
    pub fn folder(&self, data_dir: &Path) -> PathBuf {
        let providers = data_dir.join("providers");
        providers.join(&self.address).join(&self.version)
    }

    pub fn is_installed(&self, data_dir: &Path) -> bool {
        disk::entries(&self.folder(data_dir)).any(|platform| platform.is_dir())
    }
}

pub fn locked_providers(dir: &Path) -> Vec<LockedProvider> {
    parse_lock(&disk::read_text(&dir.join(LOCK_FILE)).unwrap_or_default())
}

fn parse_lock(text: &str) -> Vec<LockedProvider> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"provider\s+"([^"]+)"\s*\{\s*version\s*=\s*"([^"]+)"(?:\s*constraints\s*=\s*"([^"]*)")?"#,
        )
    });
    let entry = |found: regex::Captures| LockedProvider {
        address: found[1].to_owned(),
        version: found[2].to_owned(),
        is_pinned: found.get(3).is_some_and(|all| {
            all.as_str()
                .split(", ")
                .any(|constraint| constraint == &found[2])
        }),
    };
    ENTRY.captures_iter(text).map(entry).collect()
}
