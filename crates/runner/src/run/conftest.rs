//! The built-in policy check. It has a session of its own, and works in a folder that the pull request cannot write.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use landfall_core::{Revision, outcome::PolicyResult};

use super::{Run, place, policy::reports_failure};
use crate::{
    Checkout, Context, End, PolicyRun, Stage,
    checkout::Wanted,
    disk,
    error::{At, Result},
    host::vars,
    sandbox::Access,
    session::{KillPolicy, Launch, Listen, Session},
};

/// Their values name rules, and not what is to be judged.
const RULE_FLAGS: [&str; 6] = ["-p", "--policy", "-d", "--data", "-c", "--config-file"];

/// Removes the files that conftest would take its settings from.
pub fn remove_settings(dir: &Path) -> Result<()> {
    const KINDS: [&str; 13] = [
        "",
        "json",
        "toml",
        "yaml",
        "yml",
        "properties",
        "props",
        "prop",
        "hcl",
        "tfvars",
        "dotenv",
        "env",
        "ini",
    ];
    for file in KINDS.map(|kind| dir.join("conftest").with_extension(kind)) {
        if !file.is_dir() {
            disk::remove(&file).at(&file)?;
        }
    }
    Ok(())
}

struct Judge {
    // Declared first, so that its processes are gone before the checkout is let go.
    session: Session,
    /// The base branch, for rules that lie in the repository.
    base: Option<Checkout>,
    dir: PathBuf,
}

impl Run<'_> {
    pub(super) async fn conftest(&mut self, extra: &[String]) -> Result<(), End> {
        let Stage::Plan {
            policies: Some(policies),
            ..
        } = &self.spec.stage
        else {
            return Ok(());
        };
        let version = policies.conftest_version.as_ref();
        let program = self.runner.toolchains.conftest(version).await?;
        let split = |arg: &String| {
            shlex::split(arg)
                .ok_or_else(|| End::failed(format!("extra_args: {arg:?} has an open quote")))
        };
        let extra = extra.iter().map(split).collect::<Result<Vec<_>, _>>()?;
        let extra = extra.concat();
        let judge = self.open_judge(policies, &extra).await?;
        let input = self.input_for(&judge).await?.display().to_string();
        let extra = self.placed(extra, &judge);
        let mut env = judge.session.env.clone();
        env.extend(self.project_vars());
        env.extend(self.vars.clone());
        env.extend(vars([("DIR", &judge.dir.display())]));

        let mut results = Vec::new();
        for set in &policies.sets {
            let args = ["test", "-p", &set.path, &input, "--no-color"].map(str::to_owned);
            let launch = Launch {
                title: "conftest".to_owned(),
                program: program.clone(),
                args: [&args, extra.as_slice()].concat(),
                dir: judge.dir.clone(),
                env: env.clone(),
                is_script: false,
                on_start: None,
            };
            let start = std::time::Instant::now();
            let ran = judge.session.exec(launch, Listen::Log).await;
            self.report.add_time("policies", start);
            // The paths differ between pull requests, and an approval is tied to the text.
            let mut output = (ran.transcript.text.to_string())
                .replace(&input, "<redacted plan file>")
                .replace(&format!("{}/", self.place.dir.display()), "")
                .trim()
                .to_owned();
            let passed = ran.result.is_ok() && !reports_failure(&output);
            match ran.result {
                Err(End::Failed { error }) if output.is_empty() => output = error,
                Err(end) if !end.is_failure() => return Err(end),
                _ => {}
            }
            results.push(PolicyResult {
                set: set.name.clone(),
                passed,
                output,
            });
        }
        // With several such steps, a set must pass them all.
        for result in results {
            let mut known = self.report.policies.iter_mut();
            match known.find(|earlier| earlier.set == result.set) {
                Some(earlier) => {
                    earlier.passed &= result.passed;
                    earlier.output = format!("{}\n{}", earlier.output, result.output);
                }
                None => self.report.policies.push(result),
            }
        }
        Ok(self.write_policy_file(policies).await?)
    }

    /// Puts the results so far into `$POLICYCHECKFILE`.
    pub(super) async fn write_policy_file(&self, policies: &PolicyRun) -> Result<()> {
        let listing = policies.sets.iter().filter_map(|set| {
            let result = self.report.policies.iter().find(|it| it.set == set.name)?;
            Some(serde_json::json!({
                "PolicySetName": set.name, "PolicyOutput": result.output, "Passed": result.passed,
                "ReqApprovalCount": set.approve_count, "Approvals": [], "Hashes": [], "PolicyItemRegex": set.item_regex,
            }))
        });
        let listing = serde_json::Value::from_iter(listing).to_string();
        self.with_files(move |place| disk::write_atomically(&place.policy_file, listing))
            .await
    }

    async fn open_judge(&self, policies: &PolicyRun, extra: &[String]) -> Result<Judge> {
        let runner = self.runner;
        let room = runner.rooms.any().await?;
        let io = self.session.io().clone();
        let mut session = Session::new(&runner.host, room, io, KillPolicy::KillAfterGrace)?;
        session.filter = self.session.filter.clone();
        let hooks: Vec<_> = self.start.hooks.iter().cloned().collect();
        let sets = policies.sets.iter().map(|set| set.path.as_str());
        let rules = words(extra)
            .filter(|word| word.is_rule)
            .map(|word| word.value);
        let mut base = None;
        let mut dir = session.scratch();
        if sets
            .chain(rules)
            .any(|it| self.place.dir.join(it).starts_with(&self.place.root))
        {
            let Context { revision, .. } = &self.spec.context;
            // What a hook has made of one of the pull request's files is still the pull request's.
            let mirror = runner.mirror(self.spec.context.scope.repo());
            let mut layers = hooks.clone();
            for layer in &mut layers {
                let changed = mirror
                    .changed_files(&revision.base, &revision.commit)
                    .await?;
                let changed: HashSet<_> = changed.into_iter().map(PathBuf::from).collect();
                let whole = layer.clone();
                *layer = self
                    .with_files(move |_| whole.only(|_, path| !changed.contains(path)))
                    .await?;
            }
            let path = runner.checkouts.any_path();
            session.roots.checkout = Some(path.clone());
            let wanted = Wanted {
                context: Context {
                    revision: Revision {
                        commit: revision.base.clone(),
                        ..revision.clone()
                    },
                    externals: Default::default(),
                    ..self.spec.context.clone()
                },
                dated: None,
                is_for_scripts: true,
                layers,
                roots: session.roots.clone(),
            };
            dir = place::project_dir(&path, &self.spec.project.dir);
            let checkout = runner
                .check_out(path, self.spec.project.workspace.clone(), wanted)
                .await?;
            session.enter(base.insert(checkout));
            let dir = dir.clone();
            let clear = move || {
                std::fs::create_dir_all(&dir)
                    .at(&dir)
                    .and_then(|()| remove_settings(&dir))
            };
            session.files.within(clear).await?;
        }
        session.furnish(hooks).await?;
        session.policy.set(&self.place.root, Access::Read);
        Ok(Judge { session, base, dir })
    }

    /// The plan's JSON: Terraform's own, unless the workflow has a script that may make it.
    async fn input_for(&mut self, judge: &Judge) -> Result<PathBuf, End> {
        if self.plan_json.is_none() && !self.has_run_script {
            self.write_plan_json().await?;
        }
        let own = self.plan_json.clone().filter(|_| !self.has_run_script);
        let from = own.unwrap_or_else(|| self.place.show_file.clone());
        let input = judge.session.sealed().join("plan.json");
        let (policy, to) = (self.session.files.clone(), input.clone());
        let policy = policy.with(judge.session.sealed(), Access::Write);
        policy
            .within(move || disk::copy(&from, &to).at(&from))
            .await?;
        Ok(input)
    }

    /// Rules in the repository are the base branch's. Further files to be judged are the pull request's.
    fn placed(&self, extra: Vec<String>, judge: &Judge) -> Vec<String> {
        let place = |word: Word| {
            let path = self.place.dir.join(word.value);
            let moved = match (
                &judge.base,
                Path::new(word.value).strip_prefix(&self.place.root),
            ) {
                (Some(base), Ok(inside)) if word.is_rule => base.path().join(inside),
                _ if !word.is_rule
                    && word.flag.is_empty()
                    && path.exists()
                    && looks_like_path(word.value) =>
                {
                    path
                }
                _ => word.value.into(),
            };
            format!("{}{}", word.flag, moved.display())
        };
        words(&extra).map(place).collect()
    }
}

/// A namespace, such as `main`, may have the name of a folder.
fn looks_like_path(word: &str) -> bool {
    word.contains(['.', '/'])
}

struct Word<'a> {
    /// With its `=`, if the value is in the same word.
    flag: &'a str,
    value: &'a str,
    is_rule: bool,
}

fn words(args: &[String]) -> impl Iterator<Item = Word<'_>> {
    let before = [""].into_iter().chain(args.iter().map(String::as_str));
    before.zip(args).map(|(before, arg)| {
        let start = arg
            .find('=')
            .filter(|_| arg.starts_with('-'))
            .map_or(0, |at| at + 1);
        let (flag, value) = arg.split_at(start);
        let named = flag.strip_suffix('=').unwrap_or(before);
        Word {
            flag,
            value,
            is_rule: RULE_FLAGS.contains(&named),
        }
    })
}
