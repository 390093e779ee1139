//! What a unit's evaluated configuration means.

use std::sync::{Arc, LazyLock};

use landfall_core::{
    RepoDir,
    inputs::Watch,
    version::{Distribution, LocatedConstraint},
};
use regex::Regex;

use super::{
    Settings, Terragrunt, blocks,
    config::{Config, Reading},
};
use crate::{
    eval::{self, Value},
    inputs::{Named, follow, option_values},
    path,
    repo_index::Unit,
    state::RemoteState,
    syntax::Flaw,
};

static REQUIRED_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)^[^#/\n]*required_version *= *"([^"\n]+)""#).expect("a valid pattern")
});

pub fn describe(reading: Reading, config: &Config, file: &str, stack: Option<RepoDir>) -> Unit {
    let setting = |name: &str| config.settings.get(name);
    let terraform = setting("terraform");
    let source = terraform.and_then(|block| block.get("source"));
    let sources = source
        .map(|source| local_sources(&reading, source))
        .unwrap_or_default();
    let (dependencies, mocked_dependencies) = dependencies(&reading, config);
    let passes_backend_config = watch_arguments(&reading, terraform);
    // Written for terragrunt-atlantis-config, and as true without it.
    for extra in
        items(setting("locals").and_then(|locals| locals.get("extra_atlantis_dependencies")))
    {
        let is_glob = extra.prefix().contains('*') && !extra.prefix().starts_with('/');
        let (fixed, _) = extra.prefix().split_once('*').unwrap_or_default();
        let named = if is_glob {
            Named::set(&Value::text("."), extra)
        } else if fixed.is_empty() {
            Named::all(extra)
        } else {
            Named::all(&Value::starting(fixed))
        };
        reading.watch(named, reading.dir);
    }
    let located = |name: &str, constraint: &str| {
        let (file, line) = config.places.get(name)?.clone();
        Some(LocatedConstraint {
            constraint: constraint.to_owned(),
            file,
            line,
        })
    };
    let constraint = |name: &str| located(name, setting(name)?.as_str()?);
    let generated = || {
        let blocks = setting("generate")
            .and_then(Value::entries)
            .into_iter()
            .flatten();
        let enabled =
            blocks.filter(|(_, block)| block.get("disable").and_then(Value::to_bool) != Some(true));
        enabled.filter_map(|(label, block)| Some((label, block.get("contents")?.prefix())))
    };
    let generated_versions = generated()
        .filter_map(|(label, text)| located(label, &REQUIRED_VERSION.captures(text)?[1]));
    let state = setting("remote_state").map(|state| RemoteState {
        backend: state
            .get("backend")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned(),
        config: state
            .get("config")
            .map(|config| config.to_plain(2))
            .unwrap_or_default(),
    });
    let mut found = reading.found.take();
    if reading.machine.is_exhausted() {
        found.flaws.push((
            file.to_owned(),
            Flaw {
                line: 1,
                message: "it takes too many steps to evaluate".into(),
            },
        ));
        found.watches.push(Watch::Path("".into()));
    }
    found.watches.sort_unstable();
    found.watches.dedup();
    let settings = Settings {
        run: Terragrunt {
            version_constraint: constraint("terragrunt_version_constraint"),
            dependencies: dependencies
                .iter()
                .filter_map(|dir| path::repo_dir(dir))
                .collect(),
            mocked_dependencies,
            stack,
        },
        required: constraint("terraform_version_constraint")
            .into_iter()
            .chain(generated_versions)
            .collect(),
        distribution: setting("terraform_binary").and_then(|binary| {
            match path::name(binary.as_str()?) {
                "tofu" => Some(Distribution::OpenTofu),
                "terraform" => Some(Distribution::Terraform),
                _ => None,
            }
        }),
        state,
        generates_backend: generated()
            .any(|(_, text)| text.contains("backend \"") || text.contains("cloud {")),
        passes_backend_config,
        adds_unseen_files: generated().next().is_some()
            || source.is_some_and(|source| source.cases().len() > sources.len()),
        flaws: found.flaws,
    };
    let modules = reading
        .template
        .into_iter()
        .chain(sources.iter().map(String::as_str))
        .filter(|dir| *dir != reading.dir);
    Unit {
        modules: modules.map(Arc::from).collect(),
        watches: found.watches,
        dependencies,
        terragrunt: Some(settings),
    }
}

fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::items).unwrap_or_default()
}

/// The directories in the repository that a `source` may name.
pub fn local_sources(reading: &Reading, source: &Value) -> Vec<String> {
    source
        .cases()
        .iter()
        .filter_map(|case| local_source(reading, case))
        .collect()
}

fn local_source(reading: &Reading, source: &Value) -> Option<String> {
    let start = source.prefix().trim_start_matches("file://");
    let tree = &reading.files.tree;
    let located = eval::locate(reading.dir, start.split('?').next().unwrap_or(start))?;
    if !start.starts_with('.')
        && !start.starts_with(eval::CHECKOUT)
        && (start.is_empty() || !tree.is_dir(&located))
    {
        return None;
    }
    if source.as_str().is_none() && !start.contains('?') {
        reading.watch(Named::all(source), reading.dir);
        return None;
    }
    follow(tree, &located, &mut reading.found.borrow_mut().watches)
}

/// All dependencies, and those among them that have mock outputs.
fn dependencies(reading: &Reading, config: &Config) -> (Vec<String>, Vec<RepoDir>) {
    let locate = |named: &Value| {
        let Some(text) = named.as_str() else {
            reading.watch(Named::all(named), reading.dir);
            return None;
        };
        let located = eval::locate(reading.dir, text)?;
        let dir = if located.ends_with(".hcl") {
            path::parent(&located)
        } else {
            &located
        };
        Some(reading.files.tree.resolve(dir)?.path)
    };
    let mut all = Vec::new();
    let mut mocked = Vec::new();
    for block in blocks(config, "dependency")
        .filter(|block| block.get("enabled").and_then(Value::to_bool) != Some(false))
    {
        let dirs: Vec<_> = block
            .get("config_path")
            .into_iter()
            .flat_map(Value::cases)
            .filter_map(locate)
            .collect();
        // With `skip_outputs` the mocks are the values that are meant.
        if block.get("mock_outputs").is_some()
            && block.get("skip_outputs").and_then(Value::to_bool) != Some(true)
        {
            mocked.extend(dirs.iter().filter_map(|dir| path::repo_dir(dir)));
        }
        all.extend(dirs);
    }
    all.extend(
        items(
            config
                .settings
                .get("dependencies")
                .and_then(|block| block.get("paths")),
        )
        .iter()
        .flat_map(Value::cases)
        .filter_map(locate),
    );
    all.sort_unstable();
    all.dedup();
    (all, mocked)
}

/// Watches the files that `extra_arguments` name, and tells whether they configure the backend.
fn watch_arguments(reading: &Reading, terraform: Option<&Value>) -> bool {
    let mut passes_backend_config = false;
    let blocks = terraform.and_then(|block| block.get("extra_arguments")?.entries());
    for block in blocks.into_iter().flat_map(|blocks| blocks.values()) {
        for file in items(block.get("required_var_files"))
            .iter()
            .chain(items(block.get("optional_var_files")))
        {
            reading.watch(Named::all(file), reading.dir);
        }
        let arguments = items(block.get("arguments"));
        let words: Vec<_> = arguments.iter().map(Value::prefix).collect();
        let backend_configs = option_values(&words, "backend-config");
        passes_backend_config |= !backend_configs.is_empty();
        let is_known = arguments.iter().all(|argument| argument.as_str().is_some());
        for file in option_values(&words, "var-file")
            .into_iter()
            .chain(backend_configs)
            .filter(|it| !it.contains('='))
        {
            let is_whole = is_known
                || arguments
                    .iter()
                    .filter_map(Value::as_str)
                    .any(|word| word.ends_with(file));
            let file = if is_whole {
                Value::text(file)
            } else {
                Value::starting(file)
            };
            reading.watch(Named::all(&file), reading.dir);
        }
    }
    passes_backend_config
}
