//! Whether a Terragrunt plan has taken a value from `mock_outputs`.
//!
//! Terragrunt warns only where a dependency has no outputs at all, and does so whether or not the mock is
//! read. So it is asked for the unit's `dependency` blocks, and then for their real outputs alone. A mock
//! is used if it stands in for something that the configuration refers to.

mod sources;

use std::{
    collections::BTreeSet,
    env,
    io::BufReader,
    path::{Path, PathBuf},
};

use landfall_core::workflow::Step;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::sources::Source;
use super::{Place, Run, place::TERRAGRUNT_CACHE};
use crate::{
    End,
    configuration::DATA_DIR,
    disk,
    session::{Launch, Listen},
};

/// With these a mock is used without a warning.
const SILENT_SETTINGS: [&str; 2] = ["mock_outputs_merge", "enabled"];

const CONFIG_VARIABLES: [&str; 2] = ["TG_CONFIG", "TERRAGRUNT_CONFIG"];

fn unexplained(was_warned: bool) -> Vec<String> {
    let line =
        "Terragrunt has reported mock outputs for a dependency. Apply that, then plan again.";
    Vec::from_iter(was_warned.then(|| line.to_owned()))
}

fn runs_many_units(script: &str) -> bool {
    let mut words = script.split(|it: char| !it.is_alphanumeric() && it != '-');
    words.any(|it| ["--all", "run-all"].contains(&it)) || script.contains("stack run")
}

fn has_silent_setting(sources: &[Source]) -> bool {
    let mut with_dependency = sources.iter().filter(|it| it.mentions("dependency"));
    with_dependency.any(|it| SILENT_SETTINGS.iter().any(|word| it.mentions(word)))
}

/// The configurations of the units below the project that have been run, and of whose mocks Terragrunt may not have warned.
fn silent_units_below(place: &Place) -> Vec<PathBuf> {
    const WORKING_FOLDERS: [&str; 2] = [TERRAGRUNT_CACHE, DATA_DIR];
    let skips =
        |dir: &Path| disk::name(dir) == ".git" || WORKING_FOLDERS.contains(&disk::name(dir));
    let files = disk::files_under(&place.dir, skips)
        .into_iter()
        .map(|(file, _)| file);
    let mut units: Vec<_> = files
        .filter(|file| disk::name(file) == sources::UNIT && file.parent() != Some(&place.dir))
        .filter(|file| {
            WORKING_FOLDERS
                .iter()
                .any(|it| file.with_file_name(it).exists())
        })
        .filter(|file| has_silent_setting(&sources::of_unit(&place.root, file)))
        .collect();
    units.sort_unstable();
    units
}

/// A `dependency` block, as `terragrunt render` shows it.
#[derive(Deserialize)]
struct Dependency {
    name: String,
    config_path: PathBuf,
    enabled: Option<bool>,
    skip: Option<bool>,
    mock_outputs: Map<String, Value>,
    mock_outputs_allowed_terraform_commands: Option<Vec<String>>,
    mock_outputs_merge_strategy_with_state: Option<String>,
    mock_outputs_merge_with_state: Option<bool>,
}

/// The keys that lead to an output, or to a part of one.
type OutputPath<'a> = Vec<&'a str>;

impl Dependency {
    /// `None` for one without mocks. `file` is what its path starts from.
    fn read(block: &Value, file: &Path) -> Option<Self> {
        let mut dependency = Self::deserialize(block).ok()?;
        dependency.config_path = file.with_file_name("").join(&dependency.config_path);
        Some(dependency)
    }

    fn reads_state(&self) -> bool {
        self.enabled != Some(false) && self.skip != Some(true)
    }

    /// What a plan gets from the mocks, beside these real outputs.
    fn mocked<'a>(&'a self, real: &Map<String, Value>) -> Vec<OutputPath<'a>> {
        let mocks = self.mock_outputs.iter();
        if self.enabled == Some(false) {
            // An empty value is how a configuration says that there is no such thing.
            let stand_ins = mocks.filter(|(_, value)| !is_empty(value));
            return stand_ins.map(|(name, _)| vec![name.as_str()]).collect();
        }
        let commands = self.mock_outputs_allowed_terraform_commands.as_deref();
        if commands.is_some_and(|all| !all.is_empty() && !all.iter().any(|it| it == "plan")) {
            return vec![];
        }
        let strategy = self.mock_outputs_merge_strategy_with_state.as_deref();
        let merges = strategy.map_or(self.mock_outputs_merge_with_state == Some(true), |it| {
            it != "no_merge"
        });
        match merges || real.is_empty() {
            true => missing(
                &self.mock_outputs,
                real,
                strategy.is_some_and(|it| it.starts_with("deep")),
            ),
            false => vec![],
        }
    }

    fn explain(&self, output: &[&str]) -> String {
        let why = match (self.enabled, self.skip) {
            (Some(false), _) => {
                "the dependency is not enabled. Make the mock empty, or put the value in `inputs`"
            }
            (_, Some(true)) => {
                "the dependency has `skip_outputs`. Read the real output, or put the value in `inputs`"
            }
            _ => "the dependency has no such output yet. Apply it, then plan again",
        };
        format!(
            "dependency.{}.outputs.{} is a mock: {why}.",
            self.name,
            output.join(".")
        )
    }
}

fn is_empty(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({})].contains(value)
}

fn missing<'a>(
    mocks: &'a Map<String, Value>,
    real: &Map<String, Value>,
    is_deep: bool,
) -> Vec<OutputPath<'a>> {
    let mut paths = Vec::new();
    for (key, mock) in mocks {
        let below = match (mock, real.get(key)) {
            (_, None) => vec![vec![]],
            (Value::Object(mock), Some(Value::Object(real))) if is_deep => {
                missing(mock, real, true)
            }
            _ => vec![],
        };
        paths.extend(
            below
                .into_iter()
                .map(|rest| [vec![key.as_str()], rest].concat()),
        );
    }
    paths
}

/// Whether one leads into the other.
fn overlap(one: &[&str], other: &[&str]) -> bool {
    one.iter().zip(other).all(|(one, other)| one == other)
}

/// The blocks of this name in the configurations that `read_terragrunt_config` has put into `locals`.
fn read_blocks<'a>(locals: &'a Value, name: &str, found: &mut Vec<&'a Value>) {
    found.extend(locals["dependency"].get(name));
    for value in locals.as_object().into_iter().flat_map(Map::values) {
        read_blocks(value, name, found);
    }
}

impl Run<'_> {
    /// After a plan's steps: a line for each mock that has gone into it. `was_warned` says that Terragrunt
    /// has reported one.
    pub(super) async fn used_mocks(&mut self, was_warned: bool) -> Result<Vec<String>, End> {
        let steps = self.spec.workflow.iter().flat_map(|it| &it.plan);
        let scripts = steps.filter_map(|step| match step {
            Step::Run { script, .. } => Some(script.command.as_str()),
            _ => None,
        });
        let scripts = scripts.collect::<Vec<_>>().join("\n");
        if self.spec.stage.is_preview() || (self.spec.workflow.is_some() && scripts.is_empty()) {
            return Ok(unexplained(was_warned));
        }
        let configurations = self.configurations(scripts.clone()).await?;
        let mut lines = unexplained(was_warned && configurations.is_empty());
        for file in &configurations {
            lines.extend(self.mocks_used_by(file, was_warned).await?);
        }
        if runs_many_units(&scripts) {
            for unit in self
                .with_files(|place| Ok(silent_units_below(place)))
                .await?
            {
                let dir = unit
                    .parent()
                    .and_then(|it| it.strip_prefix(&self.place.dir).ok());
                let dir = dir.unwrap_or(&unit).display();
                let used = self.mocks_used_by(&unit, false).await?;
                lines.extend(used.iter().map(|line| format!("{dir}: {line}")));
            }
        }
        Ok(lines)
    }

    /// The files that the plan's steps may have given to Terragrunt.
    async fn configurations(&self, scripts: String) -> Result<Vec<PathBuf>, End> {
        let env = self.script_env();
        let named = CONFIG_VARIABLES.iter().find_map(|name| env.get(*name));
        let mut files = Vec::from_iter(named.map(|it| self.place.dir.join(it)));
        if files.is_empty() && self.spec.terragrunt.is_some() {
            files.push(self.place.dir.join(sources::UNIT));
        }
        if ["--config", "-terragrunt-config"]
            .iter()
            .chain(&CONFIG_VARIABLES)
            .any(|it| scripts.contains(it))
        {
            files.extend(
                self.with_files(move |place| Ok(sources::named_by(&scripts, &place.dir)))
                    .await?,
            );
        }
        files.dedup();
        Ok(files)
    }

    async fn mocks_used_by(&mut self, own: &Path, was_warned: bool) -> Result<Vec<String>, End> {
        let workflow = self.spec.workflow.as_ref();
        let file = own.to_owned();
        let sources = self
            .with_files(move |place| Ok(sources::of_unit(&place.root, &file)))
            .await?;
        let mocking: Vec<_> = sources
            .iter()
            .filter(|it| it.mentions("mock_outputs"))
            .collect();
        let may_be_silent = workflow.is_some()
            || self
                .script_env()
                .keys()
                .any(|name| name.starts_with("TG_LOG_") || name.starts_with("TERRAGRUNT_LOG_"))
            || has_silent_setting(&sources);
        if !was_warned && (mocking.is_empty() || !may_be_silent) {
            return Ok(vec![]);
        }

        let references: BTreeSet<_> = sources.iter().flat_map(Source::references).collect();
        let is_read = |name: &str, output: &[&str]| {
            let path = [&[name, "outputs"], output].concat();
            references.iter().any(|it| overlap(it, &path))
        };
        let unit = self
            .render(Some(own).filter(|it| **it != self.place.dir.join(sources::UNIT)))
            .await?;
        let own_blocks = unit.config["dependency"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        let mut dependencies: Vec<_> = own_blocks
            .filter_map(|it| Dependency::read(it, own))
            .collect();
        let mut is_all_known = true;
        for source in mocking {
            for name in source.dependencies().filter(|name| is_read(name, &[])) {
                let mut blocks = Vec::new();
                read_blocks(&unit.config["locals"], name, &mut blocks);
                dependencies.extend(
                    blocks
                        .iter()
                        .filter_map(|it| Dependency::read(it, &source.path)),
                );
                if !blocks.is_empty() || unit.config["dependency"].get(name).is_some() {
                    continue;
                }
                // It is read somewhere that leaves no trace, such as the `locals` of an included file.
                if source.is_guess {
                    is_all_known = false;
                } else {
                    let config = self.render(Some(&source.path)).await?.config;
                    dependencies
                        .extend(Dependency::read(&config["dependency"][name], &source.path));
                }
            }
        }
        dependencies.retain(|it| {
            it.mock_outputs
                .keys()
                .any(|output| is_read(&it.name, &[output]))
        });

        let real = self.real_outputs(&dependencies).await?;
        let mut used = BTreeSet::new();
        for (dependency, real) in dependencies.iter().zip(&real) {
            let mocked = dependency.mocked(real).into_iter();
            let read = mocked.filter(|output| is_read(&dependency.name, output));
            used.extend(read.map(|output| dependency.explain(&output)));
        }
        // A warning that does not come again was about outputs that have appeared since the plan.
        if used.is_empty() && !(is_all_known && unit.has_warned) {
            return Ok(unexplained(was_warned));
        }
        Ok(used.into_iter().collect())
    }

    /// Through a unit that only depends on them, so that they are fetched just as they were for the plan.
    async fn real_outputs(
        &mut self,
        dependencies: &[Dependency],
    ) -> Result<Vec<Map<String, Value>>, End> {
        let mut blocks = Map::new();
        let mut inputs = Map::new();
        for (index, dependency) in dependencies
            .iter()
            .enumerate()
            .filter(|(_, it)| it.reads_state())
        {
            let path = dependency
                .config_path
                .to_string_lossy()
                .replace("${", "$${")
                .replace("%{", "%%{");
            blocks.insert(
                format!("d{index}"),
                json!({"config_path": path, "mock_outputs": {}}),
            );
            inputs.insert(
                index.to_string(),
                format!("${{dependency.d{index}.outputs}}").into(),
            );
        }
        let mut config = Value::Null;
        if !blocks.is_empty() {
            let file = self
                .session
                .scratch()
                .join("real-outputs/terragrunt.hcl.json");
            let (target, text) = (
                file.clone(),
                json!({"dependency": blocks, "inputs": inputs}).to_string(),
            );
            self.with_files(move |_| disk::write_atomically(&target, text))
                .await?;
            config = self.render(Some(&file)).await?.config;
        }
        // Outputs that cannot be read count as missing.
        let outputs = |index: usize| config["inputs"][index.to_string()].as_object().cloned();
        Ok((0..dependencies.len())
            .map(|index| outputs(index).unwrap_or_default())
            .collect())
    }

    /// Evaluates a configuration file, by default the unit's.
    async fn render(&mut self, file: Option<&Path>) -> Result<Rendered, End> {
        let mut launch = self.terragrunt_as_planned(&["render"], &[]).await?;
        if let Some(file) = file {
            for name in CONFIG_VARIABLES {
                launch
                    .env
                    .insert(name.to_owned(), file.display().to_string());
            }
        }
        let out = self.session.scratch().join("rendered.json");
        let with = |words: &[&str]| {
            let words = words.iter().map(|word| (*word).to_owned());
            Launch {
                args: words.chain([out.display().to_string()]).collect(),
                ..launch.clone()
            }
        };
        let mut ran = self
            .exec(
                "mocks",
                with(&["render", "--json", "--write", "--out"]),
                Listen::Quiet,
            )
            .await;
        if ran.result.as_ref().is_err_and(End::is_failure) {
            // Older releases know it by this name.
            let old = with(&["render-json", "--terragrunt-json-out"]);
            let again = self.exec("mocks", old, Listen::Quiet).await;
            if again.result.is_ok() {
                ran = again;
            }
        }
        let cannot_tell = |why: String| {
            End::failed(format!(
                "cannot tell whether this plan has used `mock_outputs`: {why}"
            ))
        };
        match ran.result {
            Err(End::Failed { error }) => {
                return Err(cannot_tell(format!("{error}\n{}", ran.transcript.text)));
            }
            other => other?,
        }
        let read = move || {
            let config = serde_json::from_reader(BufReader::new(disk::open(&out).ok()?)).ok();
            // The next rendering must not be taken for this one.
            disk::remove(&out).ok().and(config)
        };
        let config = self.with_files(move |_| Ok(read())).await?;
        Ok(Rendered {
            config: config
                .ok_or_else(|| cannot_tell("`terragrunt render` wrote no JSON".to_owned()))?,
            has_warned: ran.transcript.used_mock_outputs,
        })
    }

    /// The Terragrunt that the plan's steps have called, in their environment.
    pub(super) async fn terragrunt_as_planned(
        &self,
        command: &[&str],
        args: &[String],
    ) -> Result<Launch, End> {
        let launch = self.launch(command, args);
        if self.spec.workflow.is_none() {
            return Ok(launch);
        }
        let env = self.script_env();
        let folders = env.get("PATH").into_iter().flat_map(env::split_paths);
        let mut programs = folders.map(|folder| self.place.dir.join(folder).join("terragrunt"));
        let program = match programs.find(|program| program.is_file()) {
            Some(program) => program,
            None => {
                let unit = self.spec.terragrunt.as_ref();
                let constraint = unit.and_then(|unit| unit.version_constraint.as_ref());
                self.runner.toolchains.terragrunt(constraint).await?
            }
        };
        Ok(Launch {
            title: format!("terragrunt {}", command[0]),
            program,
            env,
            ..launch
        })
    }
}

struct Rendered {
    config: Value,
    has_warned: bool,
}
