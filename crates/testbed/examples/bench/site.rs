//! One server with a repository of its own, and the clock around what it does.

use std::{
    cell::Cell,
    fs, iter,
    ops::Range,
    path::Path,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use landfall_testbed::{
    Files, Pull, REPO, Server, World, eventually,
    hub::{Call, Hook},
    output,
};
use serde_json::json;

use crate::{
    cloud::Cloud,
    median,
    workloads::{Step, Workflow, Workload},
};

#[derive(Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    /// Of the server and all that it ran. Zero where there is no `/proc`.
    pub cpu_seconds: f64,
    /// To GitHub's API. Git's requests are not among them.
    pub calls: usize,
    pub writes: usize,
    /// How much the data directory grew.
    pub disk_mb: f64,
    /// Calls that the cloud has refused.
    pub throttled: usize,
}

pub struct Site {
    pub world: World,
    pub server: Arc<Server>,
    /// The seconds that `terraform plan` takes in an initialised directory.
    pub floor: f64,
    workload: &'static Workload,
    cloud: Cloud,
    /// Each pull request gets projects of its own, so that none waits for a lock.
    used_projects: Cell<usize>,
}

struct Change<'w> {
    pull: Pull<'w>,
    projects: Range<usize>,
    /// What its projects would apply.
    value: &'static str,
}

impl Site {
    pub fn start(
        binary: &Path,
        workload: &'static Workload,
        rounds: usize,
        latency: Duration,
    ) -> Result<Self> {
        let mut world = World::new(binary)?;
        world.quiet = Duration::from_secs(1);
        world.patience = Duration::from_secs(1800);
        let cloud = Cloud::start()?;
        let (lock_file, floor) = bare_terraform(&world, &body(workload, &cloud, "bare"))?;
        // Parallel runs, the plugin cache and committed lock files are what make Atlantis fastest.
        let launch = world
            .server()
            .flag("parallel-plan", true)
            .flag("parallel-apply", true);
        let launch = launch.flag("write-git-creds", workload.git_modules > 0);
        let steps = |steps| json!({"workflows": {"default": {"plan": {"steps": steps}}}});
        let server = match workload.workflow {
            Workflow::BuiltIn => launch,
            Workflow::Script => launch.repos(steps(json!([
                {"run": "terraform init -input=false"},
                {"run": "terraform plan -input=false -out $PLANFILE"},
            ]))),
            // Atlantis gives its cache to built-in steps alone, so its users name it.
            Workflow::Terragrunt => launch
                .env("TF_PLUGIN_CACHE_DIR", world.data_dir().join("plugin-cache"))
                .repos(steps(json!([
                    {"env": {"name": "TG_TF_PATH", "command": "echo terraform$ATLANTIS_TERRAFORM_VERSION"}},
                    {"run": "terragrunt plan -input=false -out $PLANFILE"},
                ]))),
        }
        .start()?;
        publish_modules(&world, workload.git_modules)?;
        let site = Self {
            world,
            server,
            floor,
            workload,
            cloud,
            used_projects: Cell::new(0),
        };

        let needed = 1 + rounds
            * workload
                .steps
                .iter()
                .map(Step::fresh_projects)
                .sum::<usize>();
        let projects = 0..workload.projects.max(needed);
        let mut files = site.sources(&projects, "base").with(
            "modules/team/main.tf",
            "output \"name\" {\n  value = 1\n}\n",
        );
        for project in projects {
            files = files.with(
                format!("{}/.terraform.lock.hcl", dir(project)),
                lock_file.as_str(),
            );
            if workload.workflow == Workflow::Terragrunt {
                files = files.with(format!("{}/terragrunt.hcl", dir(project)), "# defaults\n");
            }
        }
        let mut random = fastrand::Rng::with_seed(1);
        for n in 0..workload.other_files {
            let text: String = iter::repeat_with(|| random.digit(16)).take(2000).collect();
            files = files.with(format!("services/s{}/values-{n}.yaml", n / 40), text);
        }
        site.world.commit(files)?;
        site.world
            .hub
            .state()
            .repo(REPO)
            .git
            .run(&["gc", "--quiet"])?;
        site.world.hub.state().latency = latency;
        Ok(site)
    }

    /// One project, on an empty data directory.
    pub fn first_pull_request(&self) -> Result<Sample> {
        Ok(self.round(&[Step::open(1)])?[0])
    }

    pub fn round(&self, steps: &[Step]) -> Result<Vec<Sample>> {
        let mut changes = Vec::new();
        steps
            .iter()
            .map(|&step| self.take(step, &mut changes))
            .collect()
    }

    fn take<'w>(&'w self, step: Step, changes: &mut Vec<Change<'w>>) -> Result<Sample> {
        if let Step::Open { pulls, projects } = step {
            *changes = iter::repeat_with(|| self.change(projects))
                .take(pulls)
                .collect::<Result<_>>()?;
        }
        if matches!(step, Step::Push) {
            changes.iter_mut().for_each(|it| it.value = "pushed");
        }
        let hook = |Change {
                        pull,
                        projects,
                        value,
                    }: &Change| match step {
            Step::Open { .. } => Ok(pull.hook("opened")),
            Step::Push => Ok(pull
                .commit(self.sources(projects, value))?
                .hook("synchronize")),
            Step::PushToOne => Ok(pull
                .commit(self.sources(&(projects.start..projects.start + 1), "alone"))?
                .hook("synchronize")),
            Step::Apply => Ok(pull.write("author", "atlantis apply")),
        };
        let hooks: Vec<_> = changes.iter().map(hook).collect::<Result<_>>()?;
        let command = if matches!(step, Step::Apply) {
            "apply"
        } else {
            "plan"
        };
        let limits = self.workload.cloud.filter(|_| matches!(step, Step::Push));
        let mut service = self.cloud.service();
        (service.limits, service.answered, service.throttled) = (limits.unwrap_or_default(), 0, 0);
        drop(service);
        let sample = self.time(&hooks, changes, command)?;

        // A time counts only if the work was done.
        ensure!(
            limits.is_none() || self.cloud.service().answered >= 900,
            "not every resource was read"
        );
        for Change {
            pull,
            projects,
            value,
        } in changes.iter()
        {
            let is_applied = |project| {
                self.world
                    .applied(&dir(project))
                    .is_some_and(|applied| applied == *value)
            };
            let done = pull.status(command) == "success"
                && pull.planned().len() == projects.len()
                && (command == "plan" || projects.clone().all(is_applied));
            ensure!(
                done,
                "{} failed at \"{step}\":\n{}",
                self.world.binary.display(),
                pull.news()?
            );
        }
        Ok(sample)
    }

    fn change(&self, count: usize) -> Result<Change<'_>> {
        let first = self.used_projects.replace(self.used_projects.get() + count);
        let projects = first..first + count;
        Ok(Change {
            pull: self
                .world
                .prepare(REPO, self.sources(&projects, "opened"), |_| {})?,
            projects,
            value: "opened",
        })
    }

    fn sources(&self, projects: &Range<usize>, value: &str) -> Files {
        let call = |name: &str, source: &str| {
            format!("module \"{name}\" {{\n  source = \"{source}\"\n}}\n")
        };
        let host = &self.world.hub.hostname;
        let remote = |n| {
            call(
                &format!("m{n}"),
                &format!("git::https://{host}/acme/module-{n}.git?ref=v1.0.0"),
            )
        };
        let mut calls: String = (0..self.workload.git_modules).map(remote).collect();
        // Terragrunt works in a copy of the directory.
        if self.workload.workflow != Workflow::Terragrunt {
            calls += &call("team", "../../modules/team");
        }
        let source = |dir: String| {
            let text = self.world.project(&dir, value) + &body(self.workload, &self.cloud, &dir);
            (format!("{dir}/main.tf"), text + &calls)
        };
        projects.clone().map(dir).map(source).collect()
    }

    fn time(&self, hooks: &[Hook], changes: &[Change], command: &str) -> Result<Sample> {
        let disk = self.disk_mb()?;
        let cpu = self.cpu_seconds();
        let targets: Vec<_> = changes
            .iter()
            .map(|change| (change.pull.number, change.pull.head()))
            .collect();
        let end = || {
            let calls = &self.world.hub.state().calls;
            let ends = targets
                .iter()
                .map(|(number, head)| finished_at(calls, *number, head, command));
            ends.collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        self.world.hub.state().calls.clear();
        let start = Instant::now();
        hooks.iter().try_for_each(|hook| self.world.deliver(hook))?;
        // Asking the server whether it is done would slow it down.
        eventually("a result", self.world.patience, || {
            ensure!(
                self.server.is_running(),
                "the server exited:\n{}",
                self.server.log()
            );
            Ok(end())
        })?;
        self.world.settle()?;

        let seconds = (end().context("the result has gone")? - start).as_secs_f64();
        let calls = std::mem::take(&mut self.world.hub.state().calls);
        let writes = calls.iter().filter(|call| call.method != "GET").count();
        let cpu_seconds = self.cpu_seconds() - cpu;
        let disk_mb = self.disk_mb()? - disk;
        Ok(Sample {
            seconds,
            cpu_seconds,
            calls: calls.len(),
            writes,
            disk_mb,
            throttled: self.cloud.service().throttled,
        })
    }

    fn disk_mb(&self) -> Result<f64> {
        // `du` fails, yet prints the total, when a file vanishes under it.
        let usage = String::from_utf8(
            Command::new("du")
                .arg("-sk")
                .arg(&self.server.disk)
                .output()?
                .stdout,
        )?;
        Ok(usage
            .split_whitespace()
            .next()
            .unwrap_or("0")
            .parse::<f64>()?
            / 1024.0)
    }

    fn cpu_seconds(&self) -> f64 {
        // Fields 14 to 17 are the process's own time and that of its finished children, in hundredths of a second.
        let ticks = |stat: String| -> Option<u64> {
            stat.rsplit_once(')')?
                .1
                .split_whitespace()
                .skip(11)
                .take(4)
                .map(|field| field.parse::<u64>().ok())
                .sum()
        };
        let stat = |pid: rustix::process::Pid| {
            fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()
        };
        self.server
            .family()
            .into_iter()
            .filter_map(stat)
            .filter_map(ticks)
            .sum::<u64>() as f64
            / 100.0
    }
}

fn body(workload: &Workload, cloud: &Cloud, dir: &str) -> String {
    workload
        .body
        .replace("@CLOUD@", &cloud.url)
        .replace("@PROJECT@", dir)
}

/// Each has twenty files, as a module with its examples and documents has.
fn publish_modules(world: &World, count: usize) -> Result<()> {
    for n in 0..count {
        let notes = (0..19).map(|page| {
            (
                format!("docs/{page}.md"),
                format!("Module {n}, page {page}\n").repeat(100),
            )
        });
        let files = notes
            .collect::<Files>()
            .with("main.tf", "resource \"terraform_data\" \"main\" {}\n");
        let mut hub = world.hub.state();
        let repo = hub.create_repo(&format!("acme/module-{n}"))?;
        let commit = repo.commit("main", files)?;
        repo.git.run(&["tag", "v1.0.0", &commit])?;
    }
    Ok(())
}

fn dir(project: usize) -> String {
    format!("stacks/p{project}")
}

/// The later of a pull request's last comment and its final status.
fn finished_at(calls: &[Call], number: usize, head: &str, command: &str) -> Option<Instant> {
    let comments = format!("/{number}/comments");
    let context = format!("atlantis/{command}");
    let is_final = |call: &&Call| {
        call.path.ends_with(head)
            && call.body["context"] == context
            && call.body["state"] != "pending"
    };
    let mut writes = calls.iter().filter(|call| call.answer.status == 201);
    Some(
        writes
            .clone()
            .rfind(|call| call.path.ends_with(&comments))?
            .at
            .max(writes.rfind(is_final)?.at),
    )
}

/// The lock file for `body`, and the seconds that a plan of it takes with no server.
fn bare_terraform(world: &World, body: &str) -> Result<(String, f64)> {
    let folder = tempfile::tempdir_in(world.root())?;
    fs::write(folder.path().join("main.tf"), body)?;
    let run = |args: &[&str]| {
        let start = Instant::now();
        output(
            Command::new("terraform")
                .args(args)
                .current_dir(&folder)
                .env_clear()
                .envs(world.env()),
        )?;
        anyhow::Ok(start.elapsed().as_secs_f64())
    };
    run(&["init"])?;
    let plans: Vec<_> = (0..3)
        .map(|_| run(&["plan", "-out=plan"]))
        .collect::<Result<_>>()?;
    Ok((
        fs::read_to_string(folder.path().join(".terraform.lock.hcl"))?,
        median(plans),
    ))
}
