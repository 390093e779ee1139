//! Somebody with a pull request, who decides what to say by its comments and statuses.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::ensure;
use fastrand::Rng;
use landfall_testbed::{Files, Pull, REPO};

use super::{
    api, code,
    green::Change,
    history::Asked,
    storm::{Storm, lock},
};
use crate::harness::*;

pub const NO_AUTOPLAN: &str = "no-autoplan";

/// An author who has to say more than this is going round in circles.
const MOST_COMMENTS: usize = 80;

/// How long the statuses must have stood still before an author acts on them.
const GLANCE: Duration = Duration::from_millis(400);

/// How long a green pull request is left to automerge before the author applies again.
const AUTOMERGE: Duration = Duration::from_secs(8);

pub struct Author<'s> {
    pub storm: &'s Storm<'s>,
    pub pull: Pull<'s>,
    pub random: Rng,
    /// Whether their applies may merge the pull request.
    pub automerges: bool,
    comments: usize,
}

/// A comment, by how many replies there were before it.
#[derive(Clone, Copy)]
pub struct Said(usize);

/// The state and the description of each status on the head, by its context less `atlantis/`.
#[derive(Default, PartialEq)]
pub struct Statuses(BTreeMap<String, (String, String)>);

enum Next {
    Plan,
    Apply,
    Merge,
}

pub fn answers_apply(comment: &str) -> bool {
    answers("Apply", comment) && !comment.contains("but it went on")
}

fn answers(title: &str, comment: &str) -> bool {
    comment.starts_with(&format!("Ran {title}")) || comment.starts_with(&format!("**{title}"))
}

fn has_failed(answer: &str) -> bool {
    answer.contains(" Failed**") || answer.contains(" Error**")
}

impl Statuses {
    pub fn state(&self, name: &str) -> &str {
        self.0.get(name).map_or("none", |(state, _)| state)
    }

    fn says(&self, name: &str, phrase: &str) -> bool {
        self.0.get(name).is_some_and(|it| it.1.contains(phrase))
    }

    fn is_busy(&self) -> bool {
        self.says("plan", "in progress") || self.says("apply", "in progress")
    }

    /// `None` while it is the server's turn. Nobody prods it then, so that what it loses is missed.
    fn next(&self) -> Option<Next> {
        let is_in_line = self.0.keys().any(|it| self.says(it, "for the lock"));
        let lacks_plan = ["ot planned", "narrowed", "to plan again"]
            .into_iter()
            .any(|phrase| self.says("plan", phrase));
        match (self.state("plan"), self.state("apply")) {
            (_, "success") => Some(Next::Merge),
            ("none", _) => None,
            _ if self.is_busy() => None,
            ("failure", _) => Some(Next::Plan),
            _ if is_in_line => None,
            (_, "failure") => Some(Next::Plan),
            _ if lacks_plan => Some(Next::Plan),
            _ => Some(Next::Apply),
        }
    }
}

impl<'s> Author<'s> {
    /// A pull request with no change yet, of which no server has heard.
    pub fn new(storm: &'s Storm<'s>, random: Rng) -> Result<Self> {
        let pull = storm.world.prepare(REPO, Files::default(), |_| {})?;
        lock(&storm.asked).insert(pull.number, Asked::default());
        Ok(Self {
            storm,
            pull,
            random,
            automerges: false,
            comments: 0,
        })
    }

    pub fn resource(&self) -> String {
        code::resource_of(self.pull.number)
    }

    /// Gives their resource a new value in these projects.
    pub fn edit(&mut self, dirs: &[impl AsRef<str>]) -> Files {
        let name = self.resource();
        let value = self.random.u32(..);
        let file = |dir: &_| code::file(AsRef::as_ref(dir), &name, value);
        dirs.iter().map(file).collect()
    }

    pub fn open(&self, files: Files) -> Result<()> {
        self.storm.post(self.pull.commit(files)?.hook("opened"));
        Ok(())
    }

    pub fn push(&self, files: impl Into<Files>) -> Result<()> {
        let hook = self.pull.commit(files)?.hook("synchronize");
        self.storm.post(hook);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        self.storm.journal.release(self.pull.number)?;
        self.pull.with(|pull| pull.closed = true);
        self.storm.post(self.pull.hook("closed"));
        Ok(())
    }

    fn is_closed(&self) -> bool {
        self.pull.with(|pull| pull.closed)
    }

    fn account(&self, change: impl FnOnce(&mut Asked)) {
        change(lock(&self.storm.asked).entry(self.pull.number).or_default());
    }

    pub fn say(&mut self, command: &str) -> Result<Said> {
        self.comments += 1;
        ensure!(self.comments <= MOST_COMMENTS, "it gets no further");
        let said = Said(self.pull.replies().len());
        let hook = self.pull.write("author", &format!("atlantis {command}"));
        self.storm.post(hook);
        Ok(said)
    }

    pub fn reply(&self, Said(read): Said, is_answer: impl Fn(&str) -> bool) -> Option<String> {
        let fresh = self.pull.replies().into_iter().skip(read);
        fresh.map(|reply| reply.body).find(|body| is_answer(body))
    }

    /// Empty if the pull request is merged first.
    pub fn await_reply(&self, said: Said, is_answer: impl Fn(&str) -> bool) -> Result<String> {
        self.storm.wait("an answer", || {
            let answer = self.reply(said, &is_answer);
            Ok(answer.or_else(|| self.is_closed().then(String::new)))
        })
    }

    /// Comments until the command has been carried out. `title` is the command's, as answers have it.
    pub fn insist(&mut self, command: &str, title: &str, success: &str) -> Result<()> {
        loop {
            let said = self.say(command)?;
            let answer = self.await_reply(said, |reply| answers(title, reply))?;
            if answer.contains(success) || self.is_closed() {
                return Ok(());
            }
        }
    }

    pub fn plan(&mut self, arguments: &str) -> Result<()> {
        self.insist(&format!("plan {arguments}"), "Plan", "Ran Plan")
    }

    pub fn ask_to_apply(&mut self, arguments: &str) -> Result<Said> {
        match self.automerges {
            true => self.say(&format!("apply {arguments}")),
            false => self.say(&format!("apply --auto-merge-disabled {arguments}")),
        }
    }

    pub fn await_apply(&self, said: Said) -> Result<String> {
        let answer = self.await_reply(said, answers_apply)?;
        self.account(|asked| match answer.is_empty() {
            true => asked.others += 1,
            false => asked.comments += 1,
        });
        Ok(answer)
    }

    /// True if the call succeeded.
    pub fn call(&mut self, command: &str, dir: &str) -> Result<bool> {
        self.account(|asked| asked.others += usize::from(command == "apply"));
        api::call(self.storm, &mut self.random, command, Some(&self.pull), dir)
    }

    fn statuses(&self) -> Statuses {
        let head = self.pull.head();
        let mut hub = self.storm.world.hub.state();
        let mut statuses = Statuses::default();
        for (context, status) in hub.repo(REPO).latest_statuses(&head) {
            let name = context.trim_start_matches("atlantis/").to_owned();
            let shown = (status.state.clone(), status.description.to_string());
            statuses.0.insert(name, shown);
        }
        statuses
    }

    /// Waits until `read` makes something of statuses that have stood still.
    pub fn await_statuses<T>(
        &self,
        what: &str,
        read: impl Fn(&Statuses) -> Option<T>,
    ) -> Result<T> {
        let mut shown = Statuses::default();
        let mut since = Instant::now();
        self.storm.wait(what, || {
            let latest = self.statuses();
            if latest != shown {
                shown = latest;
                since = Instant::now();
            }
            Ok(read(&shown).filter(|_| since.elapsed() > GLANCE))
        })
    }

    /// Waits until a project is neither being planned nor in line.
    pub fn await_plan(&self, dir: &str) -> Result<()> {
        let name = format!("plan: {dir}/default");
        self.await_statuses("a plan", |shown| {
            let has_ended = matches!(shown.state(&name), "success" | "failure");
            ((has_ended || shown.state("plan") == "failure") && !shown.is_busy()).then_some(())
        })
    }

    /// Whether `atlantis/apply` is green, once an apply has had its say there.
    pub fn ends_green(&self) -> Result<bool> {
        self.await_statuses("the end of an apply", |shown| {
            let state = shown.state("apply");
            (state != "none" && !shown.is_busy()).then_some(state == "success")
        })
    }

    /// Applies the plan that a project has or is about to get. `replan` are that plan's arguments.
    pub fn apply_one(&mut self, dir: &str, replan: &str) -> Result<()> {
        loop {
            self.await_plan(dir)?;
            let said = self.ask_to_apply(&format!("-d {dir}"))?;
            if self.await_apply(said)?.contains("Apply complete!") || self.is_closed() {
                return Ok(());
            }
            self.plan(replan)?;
        }
    }

    fn next(&self) -> Result<Next> {
        self.await_statuses("their turn", |shown| match self.is_closed() {
            true => Some(Next::Merge),
            false => shown.next(),
        })
    }

    /// Plans until there is nothing else to do but apply.
    pub fn get_planned(&mut self) -> Result<()> {
        while let Next::Plan = self.next()? {
            self.plan("")?;
        }
        Ok(())
    }

    fn apply_all(&mut self) -> Result<()> {
        let said = self.ask_to_apply("")?;
        let answer = self.await_apply(said)?;
        if has_failed(&answer) && !answer.contains("A plan is still running") {
            self.plan("")?;
        }
        Ok(())
    }

    pub fn get_green(&mut self) -> Result<()> {
        loop {
            match self.next()? {
                Next::Plan => self.plan("")?,
                Next::Apply => self.apply_all()?,
                Next::Merge => return Ok(()),
            }
        }
    }

    pub fn get_merged(&mut self) -> Result<()> {
        while !self.is_closed() {
            self.get_green()?;
            match self.automerges {
                true => self.leave_to_automerge()?,
                false => self.merge_if_vouched()?,
            }
        }
        Ok(())
    }

    /// Green may have come by a plan without changes, and only an apply merges.
    fn leave_to_automerge(&mut self) -> Result<()> {
        let since = Instant::now();
        let is_over = || Ok(self.is_closed() || since.elapsed() > AUTOMERGE);
        self.storm.wait_until("the merge", is_over)?;
        if !self.is_closed() && self.pull.status("apply") == "success" {
            self.apply_all()?;
        }
        Ok(())
    }

    /// A merge would end the watch on a green that still has to be taken back.
    fn merge_if_vouched(&self) -> Result<()> {
        let mut hub = self.storm.world.hub.state();
        let repo = hub.repo(REPO);
        let change = Change {
            head: repo.pull(self.pull.number).head.clone(),
            base: repo.branches["main"].clone(),
        };
        if lock(&self.storm.vouched).contains(&change) {
            repo.merge(self.pull.number)?;
        }
        Ok(())
    }
}
