//! The check of green. Whenever `atlantis/apply` is green on a pull request's head, and whenever a
//! pull request is merged, the cloud equals that head merged into its base: in every project that
//! the change reaches or that the pull request has applied, skips aside.
//!
//! A status cannot change in the same instant as the cloud or the base. So a green that somebody
//! else has made untrue gets [`GRACE`] to go. Any other untrue green fails at once.

use std::{
    collections::{BTreeSet, HashMap, HashSet, hash_map::Entry},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use landfall_testbed::{REPO, hub::PullState};

use super::{
    code::{self, Projects, Resources},
    counts::Seen,
    storm::{Storm, lock},
};
use crate::harness::*;

/// Enough for a webhook and a status to get through several faults in a row.
const GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Change {
    pub head: String,
    pub base: String,
}

/// A pull request that GitHub shows as done.
struct Claim {
    number: usize,
    change: Change,
    reached: BTreeSet<String>,
    kind: Kind,
}

enum Kind {
    Green { status: i64 },
    Merged { commit: String, by_bot: bool },
}

enum Verdict {
    /// With the kinds of project that it was true of.
    True(BTreeSet<Seen>),
    /// Since the pull request let go of a project, another has applied it.
    StateMoved(String),
    /// The base has gained what another pull request skipped.
    BaseMoved(String),
}

struct Watcher<'s> {
    storm: &'s Storm<'s>,
    statuses_read: usize,
    /// The id of the green status of each commit that has one.
    green: HashMap<String, i64>,
    declared: HashMap<Change, Projects>,
    counted: HashSet<i64>,
    untrue_since: HashMap<usize, Instant>,
    merged: HashSet<usize>,
}

/// Also sends the webhooks of a merge, so that its locks pass on only once it has been judged.
pub fn watch(storm: &Storm) -> Result<()> {
    let mut watcher = Watcher {
        storm,
        statuses_read: 0,
        green: HashMap::new(),
        declared: HashMap::new(),
        counted: HashSet::new(),
        untrue_since: HashMap::new(),
        merged: HashSet::new(),
    };
    loop {
        // The last merge may come just before the calm.
        let is_last = !storm.is_raging();
        watcher.look()?;
        if is_last {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(30));
    }
}

impl Watcher<'_> {
    fn look(&mut self) -> Result<()> {
        let claims = self.claims();
        self.untrue_since
            .retain(|number, _| claims.iter().any(|claim| claim.number == *number));
        for claim in &claims {
            match claim.kind {
                Kind::Green { status } => self.check_green(claim, status)?,
                Kind::Merged { by_bot, .. } => self.check_merge(claim, by_bot)?,
            }
        }
        Ok(())
    }

    /// A green that has come and gone since the last look counts too: a merge needs only a moment.
    fn claims(&mut self) -> Vec<Claim> {
        let mut hub = self.storm.world.hub.state();
        let bot = hub.bot.clone();
        let repo = hub.repo(REPO);
        let mut passing = HashMap::new();
        let fresh = repo.statuses[self.statuses_read..].iter();
        for status in fresh.filter(|it| it.context == "atlantis/apply") {
            if status.state == "success" {
                self.green.insert(status.commit.clone(), status.id);
                passing.insert(&status.commit, status.id);
            } else {
                self.green.remove(&status.commit);
            }
        }
        self.statuses_read = repo.statuses.len();

        let claim = |pull: &PullState| {
            let kind = match &pull.merge_commit {
                Some(commit) if !self.merged.contains(&pull.number) => Kind::Merged {
                    commit: commit.clone(),
                    by_bot: pull.merged_by.as_ref() == Some(&bot),
                },
                _ if pull.closed => return None,
                _ => Kind::Green {
                    status: *self.green.get(&pull.head).or(passing.get(&pull.head))?,
                },
            };
            let dirs = pull.changes.iter().filter_map(|it| it.0.split_once('/'));
            Some(Claim {
                number: pull.number,
                change: Change {
                    head: pull.head.clone(),
                    base: repo.branches[&pull.base].clone(),
                },
                reached: dirs.map(|(dir, _)| dir.to_owned()).collect(),
                kind,
            })
        };
        repo.pulls.iter().filter_map(claim).collect()
    }

    fn check_green(&mut self, claim: &Claim, status: i64) -> Result<()> {
        let Claim { number, change, .. } = claim;
        let counts = &self.storm.counts;
        let verdict = self.judge(claim);
        match verdict.with_context(|| format!("#{number} is green on {}", change.head))? {
            Verdict::True(kinds) => {
                self.untrue_since.remove(number);
                lock(&self.storm.vouched).insert(change.clone());
                if self.counted.insert(status) {
                    counts.note(Seen::Green);
                    kinds.into_iter().for_each(|kind| counts.note(kind));
                }
            }
            Verdict::StateMoved(difference) | Verdict::BaseMoved(difference) => {
                let since = self.untrue_since.entry(*number).or_insert_with(|| {
                    counts.note(Seen::GreenOvertaken);
                    Instant::now()
                });
                ensure!(
                    since.elapsed() < GRACE,
                    "#{number} is still green after {GRACE:?}: {difference}"
                );
            }
        }
        Ok(())
    }

    fn check_merge(&mut self, claim: &Claim, by_bot: bool) -> Result<()> {
        let Self { storm, .. } = *self;
        let number = claim.number;
        let verdict = self.judge(claim);
        let seen = match verdict.with_context(|| format!("#{number} was merged"))? {
            Verdict::True(_) if by_bot => Seen::Automerge,
            Verdict::True(_) => Seen::MergeByAuthor,
            // GitHub merges onto whatever the base is by then.
            Verdict::BaseMoved(_) => Seen::MergeOvertaken,
            Verdict::StateMoved(difference) => bail!("#{number} was merged: {difference}"),
        };
        storm.counts.note(seen);
        self.merged.insert(number);
        storm.journal.release(number)?;
        let pushed = storm.world.hub.state().push_hook(REPO, "main");
        storm.post(pushed);
        // For an automerge, the stand-in has sent that itself.
        if !by_bot {
            storm.post(storm.world.pull(REPO, number).hook("closed"));
        }
        Ok(())
    }

    /// An error if the claim is untrue, and nobody else is to blame.
    fn judge(&mut self, claim: &Claim) -> Result<Verdict> {
        let Self { storm, .. } = *self;
        let declared = self.declared(claim)?;
        let skips = storm.journal.skips()?;
        let starts = storm.journal.starts()?;
        let own_starts = starts.iter().filter(|it| it.pull == Some(claim.number));
        let applied: BTreeSet<_> = own_starts.map(|it| it.dir.clone()).collect();

        let mut kinds = BTreeSet::new();
        let mut excuse = None;
        for dir in claim.reached.union(&applied) {
            if skips.contains(&(claim.number, dir.clone())) {
                kinds.insert(Seen::GreenWithSkip);
                continue;
            }
            let wanted = declared.get(dir).cloned().unwrap_or_default();
            let live = code::live(storm.world, dir);
            if live == wanted {
                kinds.extend(match declared.contains_key(dir) {
                    false => Some(Seen::GreenOfGone),
                    true if !claim.reached.contains(dir) => Some(Seen::GreenOfUnreached),
                    true => (dir == code::APP).then_some(Seen::GreenOfStack),
                });
                continue;
            }
            let difference = format!("{dir} should have {wanted:?}, and has {live:?}");
            // Read again, since an apply may have started while the state was being read.
            let last = storm
                .journal
                .starts()?
                .into_iter()
                .rfind(|it| it.dir == *dir);
            if applied.contains(dir) && last.is_some_and(|it| it.pull != Some(claim.number)) {
                excuse = Some(Verdict::StateMoved(difference));
            } else if lacks_only_skipped(dir, &live, wanted, &skips) {
                excuse.get_or_insert(Verdict::BaseMoved(difference));
            } else {
                bail!(difference);
            }
        }
        Ok(excuse.unwrap_or(Verdict::True(kinds)))
    }

    fn declared(&mut self, claim: &Claim) -> Result<Projects> {
        let world = self.storm.world;
        if let Kind::Merged { commit, .. } = &claim.kind {
            return code::declared(world, commit);
        }
        let Change { head, base } = &claim.change;
        Ok(match self.declared.entry(claim.change.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                let commit = world.hub.state().repo(REPO).git.merge(base, head)?;
                let commit = commit.context("it conflicts with its base")?;
                slot.insert(code::declared(world, &commit)?).clone()
            }
        })
    }
}

fn lacks_only_skipped(
    dir: &str,
    live: &Resources,
    mut wanted: Resources,
    skips: &[(usize, String)],
) -> bool {
    let skipped = skips.iter().filter(|(_, skipped)| skipped == dir);
    for name in skipped.map(|(pull, _)| code::resource_of(*pull)) {
        if !live.contains_key(&name) {
            wanted.remove(&name);
        }
    }
    *live == wanted
}
