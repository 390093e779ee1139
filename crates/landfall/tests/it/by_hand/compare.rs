//! Deploys a set-up through the servers and by hand, and compares the states.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use landfall_testbed::{
    Entry, Files, Pull, REPO,
    hub::{BOT, TOKEN},
    output,
};
use regex::Regex;
use serde_json::{Value, json};

use super::Setup;
use crate::harness::*;

const DRAFT: &str = "draft";
const FINAL: &str = "final";
const LIBRARY: &str = "acme/library";
const FUNCTIONS: &str = r#"
plan_and_apply() { terraform plan -out=tfplan "$@"; terraform apply tfplan; }
deploy() (cd "$1"; terraform init; plan_and_apply)"#;

/// The text of each file, by its path.
type States = BTreeMap<PathBuf, String>;

impl Setup {
    /// Each apply is taken by a replica that has seen nothing before.
    pub fn compare(self) -> Result<()> {
        let world = Scene::on(true)?;
        let trial = Trial::new(&self, &world, REPO)?;
        let mut repos = json!({});
        self.configure(REPO, &mut repos);
        let replace_replica = || {
            world.servers().iter().for_each(|server| server.kill());
            let launch = world.server().own_disk_unprivileged();
            (self.flags.iter())
                .fold(launch, |launch, (name, value)| launch.flag(name, value))
                .repos(trial.fill(&repos.to_string(), FINAL))
                .start()
                .map(drop)
        };
        replace_replica()?;
        trial.compare(replace_replica)
    }

    /// For servers that are running, and were given [`Setup::configure`] with no word filled in.
    pub fn compare_in(&self, world: &Scene, repo: &str) -> Result<()> {
        world.hub.state().create_repo(repo)?;
        Trial::new(self, world, repo)?.compare(|| Ok(()))
    }
}

struct Trial<'a> {
    setup: &'a Setup,
    world: &'a Scene,
    repo: &'a str,
    states: PathBuf,
    outside: PathBuf,
    providers: String,
    /// A person's machine.
    laptop: PathBuf,
}

impl<'a> Trial<'a> {
    fn new(setup: &'a Setup, world: &'a Scene, repo: &'a str) -> Result<Self> {
        let folder = world.scratch(repo);
        let trial = Self {
            setup,
            world,
            repo,
            states: folder.join("states"),
            outside: folder.join("web/outside/files"),
            providers: env::var("LANDFALL_TEST_PROVIDERS")? + "/hashicorp",
            laptop: folder.join("laptop"),
        };
        let home = trial.laptop.join("home");
        for folder in [
            &trial.states,
            &trial.outside,
            &home,
            &trial.laptop.join("tmp"),
        ] {
            fs::create_dir_all(folder)?;
        }
        // The stand-in's provider mirror serves whatever lies two folders deep.
        symlink(&trial.providers, folder.join("web/hashicorp"))?;
        world.hub.state().providers = Some(folder.join("web"));

        let cli_config = world.root().join("home/.terraformrc");
        fs::copy(cli_config, home.join(".terraformrc"))?;
        fs::write(home.join(".gitconfig"), "[credential]\nhelper = store\n")?;
        let login = format!("https://{BOT}:{TOKEN}@{}\n", world.hub.hostname);
        fs::write(home.join(".git-credentials"), login)?;
        Ok(trial)
    }

    fn compare(&self, before_apply: impl Fn() -> Result<()>) -> Result<()> {
        let draft = self.publish(DRAFT)?;
        let pull = self.world.prepare(self.repo, draft, |_| {})?;
        is_planned(pull.announce("opened")?)?;
        is_planned(pull.push(self.publish(FINAL)?)?)?;
        let mut reply = String::new();
        for _ in 0..self.setup.applies {
            before_apply()?;
            reply = pull.say("atlantis apply")?;
        }
        let served = self.take_states()?;

        // First, so that a mistake in the set-up is not taken for the server's.
        let by_hand = self.deploy_by_hand(&pull).context("by hand")?;
        ensure!(!by_hand.is_empty(), "there is no state");
        for (path, state) in &by_hand {
            ensure!(
                state.contains(FINAL) && !state.contains(DRAFT),
                "{path:?} does not tell the editions apart: {state}"
            );
        }
        assert_eq!(pull.status("apply"), "success", "{reply}");
        assert_eq!(served, by_hand, "the server's states are on the left");
        Ok(())
    }

    fn deploy_by_hand(&self, pull: &Pull) -> Result<States> {
        let branch = pull.with(|pull| pull.branch.clone());
        let (repo, script) = (self.repo, &self.setup.by_hand);
        let clone = format!("git clone --branch {branch} https://@HOST@/{repo}.git clone");
        let script = format!("{FUNCTIONS}\n{clone}\ncd clone\n{script}");
        self.shell(&script, FINAL, &self.laptop)?;
        self.take_states()
    }

    /// Brings the library and what lies outside to this edition, and returns the pull request's commit.
    fn publish(&self, edition: &str) -> Result<Files> {
        let setup = self.setup;
        self.shell(&setup.outside, edition, &self.outside)?;
        if !setup.library.is_empty() {
            let mut hub = self.world.hub.state();
            if edition == DRAFT {
                hub.create_repo(LIBRARY)?;
            }
            let library = hub.repo(LIBRARY);
            let commit = library.commit("main", self.fill_files(&setup.library, edition))?;
            library.git.run(&["tag", edition, &commit])?;
        }
        let mut files = setup.files.clone();
        files.push(("EDITION".into(), "@EDITION@\n".into()));
        files.extend(setup.draft_files.iter().map(|(path, entry)| match edition {
            DRAFT => (path.clone(), entry.clone()),
            _ => (path.clone(), Entry::Deleted),
        }));
        Ok(self.fill_files(&files, edition))
    }

    fn fill_files(&self, files: &[(String, Entry)], edition: &str) -> Files {
        let fill = |text: &str| self.fill(text, edition);
        let fill_entry = |entry: &Entry| match entry {
            Entry::File(text) => fill(&String::from_utf8_lossy(text)).into(),
            Entry::Script(text) => Entry::Script(fill(text)),
            Entry::Symlink(target) => Entry::Symlink(fill(target)),
            Entry::Lfs(text) => Entry::Lfs(fill(&String::from_utf8_lossy(text)).into()),
            Entry::Submodule(_) => {
                Entry::Submodule(self.world.hub.state().repo(LIBRARY).branches["main"].clone())
            }
            Entry::Deleted => Entry::Deleted,
        };
        (files.iter())
            .map(|(path, entry)| (path, fill_entry(entry)))
            .collect()
    }

    fn fill(&self, text: &str, edition: &str) -> String {
        text.replace("@EDITION@", edition)
            .replace("@STATES@", &self.states.to_string_lossy())
            .replace("@OUTSIDE@", &self.outside.to_string_lossy())
            .replace("@DOWNLOADS@", "https://@HOST@/providers/-/outside/files")
            .replace("@HOST@", &self.world.hub.hostname)
            .replace("@PROVIDERS@", &self.providers)
    }

    fn shell(&self, script: &str, edition: &str, dir: &Path) -> Result<()> {
        let mut shell = Command::new("sh");
        shell
            .args(["-exc", &self.fill(script, edition)])
            .current_dir(dir)
            .env_clear()
            .envs(self.world.env())
            .env("HOME", self.laptop.join("home"))
            .env("TMPDIR", self.laptop.join("tmp"));
        output(&mut shell).map(drop)
    }

    /// Leaves the folder empty.
    fn take_states(&self) -> Result<States> {
        let random_id = Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")?;
        let mut find = Command::new("find");
        find.current_dir(&self.states)
            .args([".", "-type", "f", "!", "-name", "*.backup"]);
        let mut states = States::new();
        for path in output(&mut find)?.lines() {
            let mut text = fs::read_to_string(self.states.join(path))?;
            if path.ends_with(".tfstate") {
                let mut state: Value = serde_json::from_str(&text)?;
                state["serial"].take();
                text = state.to_string();
            }
            states.insert(path.into(), random_id.replace_all(&text, "").into_owned());
        }
        fs::remove_dir_all(&self.states).and_then(|()| fs::create_dir(&self.states))?;
        Ok(states)
    }
}

fn is_planned(pull: &Pull) -> Result<()> {
    let news = pull.news()?;
    ensure!(
        !pull.planned().is_empty() && pull.status("plan") != "failure",
        "the plan has failed: {news}"
    );
    Ok(())
}
