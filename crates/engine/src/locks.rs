//! Taking project locks, waiting for them, and breaking cycles of waiting.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anyhow::Result;
use landfall_core::{
    Locking, PullId,
    comment::{Action, CommandName},
};
use landfall_report::{Conclusion, Line, Notice, Refusal};
use landfall_store::{Claim, Claimant, Hold};

use crate::{
    decision::Decision,
    documents::{Order, Origin, Record, Standing, Subject},
    tasks::Event,
};

impl Subject {
    pub fn locks(&self) -> &[String] {
        if self.project.locking == Locking::Disabled {
            &[]
        } else {
            &self.resources
        }
    }
}

/// It stood in line, and now has all its locks.
pub fn is_due(record: &Record, claims: &[Claim]) -> bool {
    let is_waiting = |resource: &String| {
        claims
            .iter()
            .any(|claim| claim.resource == *resource && claim.hold.is_none())
    };
    matches!(record.standing, Standing::InLine) && !record.subject.locks().iter().any(is_waiting)
}

impl Decision<'_> {
    fn claimant(&self, subject: &Subject, user: &str) -> Claimant {
        Claimant {
            pull: self.id(),
            pull_url: self.known.pull.url.clone(),
            project: subject.id().clone(),
            user: user.to_owned(),
        }
    }

    /// Takes the project's locks where they are free and joins the line where not. `None` when it has them all.
    pub async fn lock_or_wait(&mut self, subject: &Subject, user: &str) -> Result<Option<Line>> {
        let claimant = self.claimant(subject, user);
        let (mut locks, mut has_all) = (self.tx.locks().await?, true);
        for resource in subject.locks() {
            has_all &= locks.claim(resource, &claimant).await?;
        }
        self.lines_moved |= !has_all;
        if has_all {
            Ok(None)
        } else {
            self.line(subject).await
        }
    }

    /// Takes all the project's locks or none.
    pub async fn try_lock(&mut self, subject: &Subject, user: &str) -> Result<Option<Refusal>> {
        self.tx.locks().await?;
        if let Some(line) = self.line(subject).await? {
            return Ok(Some(Refusal::Locked(line)));
        }
        self.lock_or_wait(subject, user).await?;
        Ok(None)
    }

    /// Who holds a lock of this project, if not this pull request, and how far back in line this one is.
    pub async fn line(&mut self, subject: &Subject) -> Result<Option<Line>> {
        let me = self.id();
        for resource in subject.locks() {
            let (holders, waiters): (Vec<_>, Vec<_>) = self
                .tx
                .claims_on(resource)
                .await?
                .into_iter()
                .partition(|it| it.hold.is_some());
            if let Some(holder) = holders.first().filter(|holder| holder.by.pull != me) {
                let ahead = waiters
                    .iter()
                    .take_while(|waiter| waiter.by.pull != me)
                    .count();
                return Ok(Some(Line {
                    holder: self
                        .engine
                        .mention(&holder.by.pull.repo, holder.by.pull.number)?,
                    may_be_applied: holder.hold > Some(Hold::Planned),
                    place: ahead + 1,
                }));
            }
        }
        Ok(None)
    }

    pub async fn mark_locks(&mut self, subject: &Subject, from: Hold, to: Hold) -> Result<()> {
        let mut locks = self.tx.locks().await?;
        for resource in subject.locks() {
            locks.mark(resource, from, to).await?;
        }
        Ok(())
    }

    /// Frees a lock or leaves its line. The next in line hears of it by an event of its own.
    pub async fn let_go(&mut self, resource: &str) -> Result<()> {
        if let Some(next) = self.tx.locks().await?.release(resource).await? {
            self.lines_moved = true;
            self.tx.enqueue(Event::Turn.on(&next.pull)).await?;
        }
        Ok(())
    }

    /// Frees what no plan needs and nothing was applied under, and plans the projects whose turn has come.
    pub async fn settle_locks(&mut self) -> Result<()> {
        let records = self.records().await?;
        let pull = self.known.pull.clone();
        let needs_lock = |record: &&Record| {
            let has_no_plan = matches!(
                record.standing,
                Standing::PlanFailed | Standing::Discarded | Standing::Shadowed(_)
            );
            record.subject.project.locking == Locking::OnPlan
                && (!has_no_plan || record.is_merged_unapplied(&pull))
        };
        let needed: HashSet<_> = records
            .iter()
            .filter(needs_lock)
            .flat_map(|record| record.subject.locks())
            .collect();
        // With the repository's row held, no lock can turn from awaited to held between reading and acting.
        self.tx.locks().await?;
        let claims = self.tx.own_claims().await?;
        for claim in claims
            .iter()
            .filter(|claim| claim.hold <= Some(Hold::Planned) && !needed.contains(&claim.resource))
        {
            self.let_go(&claim.resource).await?;
        }
        if let Some(due) = records
            .iter()
            .find(|it| is_due(it, &claims) && (pull.is_open() || it.is_merged_unapplied(&pull)))
        {
            let asker = claims
                .iter()
                .find(|claim| claim.by.project == *due.subject.id())
                .map_or(&pull.author, |claim| &claim.by.user);
            self.add_command(Order::new(Action::Plan, Origin::Turn, asker, &pull))
                .await?;
        }
        Ok(())
    }

    /// The projects whose turn has come could not be planned, so the line moves on without them.
    pub async fn forfeit_turn(&mut self) -> Result<()> {
        let claims = self.tx.own_claims().await?;
        for record in self
            .records()
            .await?
            .into_iter()
            .filter(|record| is_due(record, &claims))
        {
            self.save(&Record {
                standing: Standing::PlanFailed,
                ..record
            })
            .await?;
        }
        Ok(())
    }

    pub async fn break_cycle(&mut self) -> Result<()> {
        if let Some(cycle) = cycle(&self.tx.locks().await?.contended().await?) {
            self.tx.enqueue(Event::Yield.on(&cycle[0])).await?;
        }
        Ok(())
    }

    /// Goes to the back of the line for each unapplied lock that others wait for, if a cycle still calls for it.
    pub async fn give_way(&mut self) -> Result<()> {
        self.lines_moved = true;
        let (me, contended) = (self.id(), self.tx.locks().await?.contended().await?);
        let Some(cycle) = cycle(&contended).filter(|cycle| cycle[0] == me) else {
            return Ok(());
        };
        let mut yielded = HashSet::new();
        for claim in contended
            .iter()
            .filter(|claim| claim.by.pull == me && claim.hold == Some(Hold::Planned))
        {
            self.let_go(&claim.resource).await?;
            self.tx
                .locks()
                .await?
                .claim(&claim.resource, &claim.by)
                .await?;
            yielded.insert(&claim.resource);
        }
        let mut projects = Vec::new();
        for mut record in self.records().await? {
            if !record
                .subject
                .locks()
                .iter()
                .any(|resource| yielded.contains(resource))
            {
                continue;
            }
            projects.push(record.subject.id().clone());
            // A plan that is running finds out when it ends.
            if let (
                Some(line),
                Standing::Planned(_) | Standing::ApplyFailed(_) | Standing::AwaitsUpstream,
            ) = (self.line(&record.subject).await?, &record.standing)
            {
                record.standing = Standing::InLine;
                self.save(&record).await?;
                let waiting = Conclusion::InLine {
                    line,
                    preview: None,
                    output: String::new(),
                };
                self.project_status(CommandName::Plan, &record.subject, Some(&waiting), None)
                    .await?;
            }
        }
        let pull = self.known.pull.clone();
        self.plan_statuses(&pull).await?;
        let mut cycle: Vec<_> = cycle.iter().map(|pull| pull.number).collect();
        cycle.sort_unstable();
        let cycle = cycle
            .iter()
            .map(|&number| self.engine.mention(&pull.id.repo, number))
            .collect::<Result<_>>()?;
        self.notice(Notice::Yielded { projects, cycle }).await
    }
}

/// Pull requests that wait for each other. The first is the youngest that can end it by giving up an unapplied lock.
fn cycle(claims: &[Claim]) -> Option<Vec<PullId>> {
    let holders: HashMap<_, _> = claims
        .iter()
        .filter(|claim| claim.hold.is_some())
        .map(|claim| (&claim.resource, claim))
        .collect();
    let mut waits_for = BTreeMap::<&PullId, Vec<&Claim>>::new();
    for waiter in claims.iter().filter(|claim| claim.hold.is_none()) {
        waits_for
            .entry(&waiter.by.pull)
            .or_default()
            .extend(holders.get(&waiter.resource));
    }
    waits_for.keys().rev().find_map(|&start| {
        let (mut reached_from, mut frontier) = (HashMap::new(), VecDeque::from([start]));
        while let Some(pull) = frontier.pop_front() {
            for held in waits_for.get(pull).into_iter().flatten() {
                let holder = &held.by.pull;
                if holder == start && held.hold == Some(Hold::Planned) {
                    let back =
                        std::iter::successors(Some(pull), |pull| reached_from.get(pull).copied());
                    return Some(
                        [start]
                            .into_iter()
                            .chain(back.take_while(|&pull| pull != start))
                            .cloned()
                            .collect(),
                    );
                }
                if holder != start && !reached_from.contains_key(holder) {
                    reached_from.insert(holder, pull);
                    frontier.push_back(holder);
                }
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use landfall_core::{ProjectId, RepoId};

    use super::*;

    fn claim(number: i64, resource: usize, hold: Option<Hold>) -> Claim {
        let pull = PullId {
            repo: RepoId {
                host: "github.com".into(),
                name: "acme/infra".parse().unwrap(),
            },
            number,
        };
        let by = Claimant {
            pull,
            pull_url: String::new(),
            project: ProjectId::default(),
            user: String::new(),
        };
        Claim {
            resource: resource.to_string(),
            hold,
            since: 0,
            by,
        }
    }

    fn numbers(claims: &[Claim]) -> Option<Vec<i64>> {
        cycle(claims).map(|cycle| cycle.iter().map(|pull| pull.number).collect())
    }

    #[test]
    fn the_youngest_with_an_unapplied_lock_gives_way() {
        let ring = |third| {
            let holds = [
                claim(1, 1, Some(Hold::Planned)),
                claim(2, 2, Some(Hold::Planned)),
                claim(3, 3, Some(third)),
            ];
            [
                holds,
                [claim(1, 2, None), claim(2, 3, None), claim(3, 1, None)],
                [1, 2, 3].map(|lock| claim(9, lock, None)),
            ]
            .concat()
        };
        assert_eq!(numbers(&ring(Hold::Planned)), Some(vec![3, 2, 1]));
        assert_eq!(numbers(&ring(Hold::Applied)), Some(vec![2, 1, 3]));
        assert_eq!(numbers(&ring(Hold::Planned)[..5]), None);
    }

    /// Plays the lock table: whoever has all its locks finishes, and otherwise a cycle must be found and broken.
    #[test]
    fn every_pull_request_gets_its_locks_in_the_end() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..200 {
            let mut lines: Vec<Vec<i64>> = (0..6)
                .map(|_| (1..=8).filter(|_| random.bool()).collect())
                .collect();
            lines.iter_mut().for_each(|line| random.shuffle(line));
            for step in 0.. {
                assert!(step < 1000, "pull requests keep yielding to each other");
                let Some(pull) = lines.iter().flatten().copied().find(|pull| {
                    lines
                        .iter()
                        .all(|line| !line.contains(pull) || line[0] == *pull)
                }) else {
                    let claims_on = |(lock, line): (usize, &Vec<i64>)| -> Vec<Claim> {
                        line.iter()
                            .map(|&pull| {
                                claim(pull, lock, (pull == line[0]).then_some(Hold::Planned))
                            })
                            .collect()
                    };
                    let claims: Vec<_> = lines.iter().enumerate().flat_map(claims_on).collect();
                    if claims.is_empty() {
                        break;
                    }
                    let yielder =
                        numbers(&claims).expect("everybody waits, so there is a cycle")[0];
                    lines
                        .iter_mut()
                        .filter(|line| line.first() == Some(&yielder))
                        .for_each(|line| line.rotate_left(1));
                    continue;
                };
                lines
                    .iter_mut()
                    .for_each(|line| line.retain(|&other| other != pull));
            }
        }
    }
}
