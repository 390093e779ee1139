//! The ways in which authors go about a pull request. Each keeps at its own trick until that has
//! really happened, whatever faults come between.
//!
//! Whoever applies one project of two takes the first in order. Otherwise two pull requests could
//! each have applied what the other waits for, which only a person can resolve.

use anyhow::{Context, ensure};
use fastrand::Rng;
use landfall_testbed::{Entry, Files};

use super::{
    api,
    author::{Author, NO_AUTOPLAN, answers_apply},
    code::{self, APP, NET},
    counts::Seen,
    storm::Storm,
};
use crate::harness::*;

/// It is given two projects, in order.
type Habit = fn(&mut Author, &[String; 2]) -> Result<()>;

pub const ALL: [(&str, Habit); 12] = [
    ("automerges", automerges),
    ("pushes", pushes),
    ("abandons", abandons),
    ("goes one by one", goes_one_by_one),
    ("targets", targets),
    ("skips", skips),
    ("unlocks", unlocks),
    ("cancels", cancels),
    ("reverts", reverts),
    ("withdraws a project", withdraws_a_project),
    ("changes the stack", changes_the_stack),
    ("calls the API", calls_the_api),
];

/// One pull request that is to be made.
pub struct Errand {
    name: &'static str,
    habit: Habit,
    dirs: [String; 2],
    random: Rng,
}

/// Every habit comes once before any comes again.
pub fn deal(pulls: usize, projects: usize, random: &mut Rng) -> Vec<Errand> {
    let mut errands = Vec::new();
    while errands.len() < pulls {
        let mut deck = ALL;
        random.shuffle(&mut deck);
        for (name, habit) in deck {
            let picked = random.choose_multiple(0..projects, 2);
            let mut dirs = [picked[0], picked[1]].map(code::project_dir);
            dirs.sort();
            errands.push(Errand {
                name,
                habit,
                dirs,
                random: random.fork(),
            });
        }
    }
    errands.truncate(pulls);
    errands
}

impl Errand {
    pub fn run(&self, storm: &Storm) -> Result<()> {
        let Self { name, dirs, .. } = self;
        let mut author = Author::new(storm, self.random.clone())?;
        let number = author.pull.number;
        (self.habit)(&mut author, dirs)
            .with_context(|| format!("the author of #{number}, who {name}, on {dirs:?}"))
    }
}

fn open(author: &mut Author, dirs: &[impl AsRef<str>]) -> Result<()> {
    let files = author.edit(dirs);
    author.open(files)
}

fn push(author: &mut Author, dirs: &[impl AsRef<str>]) -> Result<()> {
    let files = author.edit(dirs);
    author.push(files)
}

fn one_or_both<'d>(author: &mut Author, dirs: &'d [String; 2]) -> &'d [String] {
    [&dirs[..1], &dirs[1..], dirs][author.random.usize(..3)]
}

fn either<'d>(author: &mut Author, dirs: &'d [String; 2]) -> &'d str {
    &dirs[author.random.usize(..2)]
}

fn merge_either_way(author: &mut Author) -> Result<()> {
    author.automerges = author.random.bool();
    author.get_merged()
}

fn is_live(author: &Author, dir: &str, name: &str) -> bool {
    code::live(author.storm.world, dir).contains_key(name)
}

fn automerges(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dirs = one_or_both(author, dirs);
    open(author, dirs)?;
    author.automerges = true;
    author.get_merged()
}

fn pushes(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dirs = one_or_both(author, dirs);
    open(author, dirs)?;
    if author.random.bool() {
        author.get_planned()?;
        push(author, dirs)?;
    }
    author.get_green()?;
    push(author, &dirs[..1])?;
    author.storm.counts.note(Seen::PushAfterApply);
    merge_either_way(author)
}

fn abandons(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dirs = one_or_both(author, dirs);
    open(author, dirs)?;
    author.await_plan(&dirs[0])?;
    author.storm.counts.note(Seen::Abandonment);
    author.close()
}

/// Without autoplan, the second project has no record but that the change reaches it.
fn goes_one_by_one(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let label = NO_AUTOPLAN.to_owned();
    author.pull.with(|pull| pull.labels.push(label));
    open(author, dirs)?;
    author.automerges = author.random.bool();
    let [first, second] = dirs.each_ref().map(|dir| format!("-d {dir}"));
    author.plan(&first)?;
    author.apply_one(&dirs[0], &first)?;
    if !author.ends_green()? {
        author.storm.counts.note(Seen::ApplyOfOne);
    }
    author.plan(&second)?;
    author.apply_one(&dirs[1], &second)?;
    author.get_merged()
}

fn targets(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dir = either(author, dirs);
    let left_out = format!("t{}", author.pull.number);
    let (path, text) = code::file(dir, &left_out, 0);
    let files = author.edit(&[dir]).with(path, text);
    author.open(files)?;
    author.automerges = author.random.bool();
    author.await_plan(dir)?;
    let narrowed = format!("-- -target=terraform_data.{}", author.resource());
    author.plan(&narrowed)?;
    author.apply_one(dir, &narrowed)?;
    if !author.ends_green()? && !is_live(author, dir, &left_out) {
        author.storm.counts.note(Seen::NarrowedApply);
    }
    author.get_merged()
}

/// What was left for later is applied from `main`, after the merge.
fn skips(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let storm = author.storm;
    let dir = either(author, dirs);
    open(author, dirs)?;
    author.await_statuses("a plan", |shown| {
        (shown.state("plan") != "none").then_some(())
    })?;
    storm.journal.skip(author.pull.number, dir)?;
    author.insist(&format!("skip -d {dir}"), "Skip", "left for later")?;
    storm.counts.note(Seen::Skip);
    merge_either_way(author)?;
    let starts = storm.journal.starts()?;
    let own = Some(author.pull.number);
    ensure!(
        !starts.iter().any(|it| it.pull == own && it.dir == dir),
        "{dir} was skipped, and applied all the same"
    );
    storm.wait_until("main to be applied", || {
        api::deploy_main(storm, &mut author.random, dir)
    })
}

/// Lets go of what they have applied, so that `main` or the next in line undoes it.
fn unlocks(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let storm = author.storm;
    let dir = either(author, dirs);
    open(author, &[dir])?;
    author.get_green()?;
    storm.journal.release(author.pull.number)?;
    let said = author.say("unlock")?;
    author.await_reply(said, |reply| reply.contains("are unlocked"))?;
    storm.counts.note(Seen::Unlock);
    storm.wait_until("another to apply", || {
        let is_undone = !is_live(author, dir, &author.resource());
        if !is_undone {
            api::deploy_main(storm, &mut author.random, dir)?;
        }
        Ok(is_undone)
    })?;
    author.await_statuses("green to go", |shown| {
        (shown.state("apply") != "success").then_some(())
    })?;
    storm.counts.note(Seen::GreenTakenBack);
    merge_either_way(author)
}

fn cancels(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let storm = author.storm;
    let own = Some(author.pull.number);
    let own_starts = || {
        let starts = storm.journal.starts()?;
        anyhow::Ok(starts.iter().filter(|it| it.pull == own).count())
    };
    open(author, dirs)?;
    loop {
        author.get_planned()?;
        let before = own_starts()?;
        let apply = author.ask_to_apply("")?;
        // One that is cancelled while it is queued has no answer of its own.
        storm.wait_until("the apply to start", || {
            Ok(own_starts()? > before || author.reply(apply, answers_apply).is_some())
        })?;
        let cancel = author.say("cancel")?;
        author.await_reply(cancel, |reply| {
            reply.starts_with("Cancelled all") || reply.starts_with("Nothing is queued")
        })?;
        if author.await_apply(apply)?.contains("It was cancelled") {
            break;
        }
        push(author, dirs)?;
    }
    storm.counts.note(Seen::Cancel);
    author.plan("")?;
    merge_either_way(author)
}

/// With one project, that leaves a pull request which changes nothing.
fn reverts(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dirs = one_or_both(author, dirs);
    open(author, dirs)?;
    author.get_green()?;
    let dir = &dirs[author.random.usize(..dirs.len())];
    author.push([(code::path(dir, &author.resource()), Entry::Deleted)])?;
    author.get_green()?;
    author.storm.counts.note(Seen::Revert);
    author.get_merged()
}

fn withdraws_a_project(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let dir = either(author, dirs);
    let added = format!("new{}", author.pull.number);
    let (path, text) = code::root_module(author.storm.world, &added);
    let files = author.edit(&[dir]).with(&path, text);
    author.open(files)?;
    author.get_green()?;
    author.push(Files::default().with(path, Entry::Deleted))?;
    author.get_green()?;
    author.storm.counts.note(Seen::Withdrawal);
    merge_either_way(author)
}

/// At first the dependant cannot be planned. After the push, its first plan has no changes.
fn changes_the_stack(author: &mut Author, _: &[String; 2]) -> Result<()> {
    open(author, &[NET, APP])?;
    author.get_green()?;
    push(author, &[NET])?;
    author.automerges = author.random.bool();
    if author.random.bool() {
        author.apply_one(NET, "")?;
    }
    author.get_merged()?;
    author.storm.counts.note(Seen::StackChange);
    Ok(())
}

fn calls_the_api(author: &mut Author, dirs: &[String; 2]) -> Result<()> {
    let storm = author.storm;
    let dir = either(author, dirs);
    open(author, &[dir])?;
    author.await_plan(dir)?;
    storm.wait_until("a plan by the API", || author.call("plan", dir))?;
    storm.counts.note(Seen::ApiPlan);
    while !author.call("apply", dir)? {
        // Only a comment clears an interruption.
        author.plan("")?;
        author.await_plan(dir)?;
    }
    storm.counts.note(Seen::ApiApplyOfPull);
    author.get_merged()
}
