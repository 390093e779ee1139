//! What a review has approved.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::{Review, Sha, Verdict};

use crate::documents::Identity;

#[derive(Debug, PartialEq)]
pub enum Approval {
    Given,
    Missing,
    /// It was given for something else. Holds what differs, as far as is known.
    Lapsed(Vec<String>),
}

impl Identity {
    /// Equal changes are not enough: a new provisioner or another backend leaves them as they were.
    pub fn is_same_plan(&self, other: &Self) -> bool {
        self.changes.is_some()
            && self.changes == other.changes
            && self.fingerprint == other.fingerprint
    }

    fn differences(&self, earlier: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        if let (Some(now), Some(then)) = (&self.changes, &earlier.changes) {
            let (now, then) = (&now.by_address, &then.by_address);
            for address in now.keys().chain(then.keys()).collect::<BTreeSet<_>>() {
                let [now, then] = [now, then].map(|changes| changes.get(address));
                let [is, was] = [now, then]
                    .map(|change| change.map_or("no change", |change| change.action.as_str()));
                match now == then {
                    true => {}
                    false if is == was => {
                        differences.push(format!("{address} ({is}, with other values)"))
                    }
                    false => differences.push(format!("{address} ({is}, was {was})")),
                }
            }
        }
        if self.fingerprint != earlier.fingerprint {
            differences.push("the project's configuration".to_owned());
        }
        differences
    }
}

/// Each reviewer's last word, given the reviews oldest first.
pub fn latest(reviews: Vec<Review>) -> Vec<Review> {
    let by_author: BTreeMap<_, _> = reviews
        .into_iter()
        .map(|review| (review.author.to_lowercase(), review))
        .collect();
    by_author
        .into_values()
        .filter(|review| review.verdict != Verdict::Dismissed)
        .collect()
}

/// Nobody may be asking for changes, and `covers` must hold for one approval.
fn judge(latest: &[Review], covers: impl Fn(&Review) -> Approval) -> Approval {
    if latest
        .iter()
        .any(|review| review.verdict == Verdict::ChangesRequested)
    {
        return Approval::Missing;
    }
    latest
        .iter()
        .map(covers)
        .reduce(|best, next| if best == Approval::Given { best } else { next })
        .unwrap_or(Approval::Missing)
}

pub fn of_commit(latest: &[Review], head: &Sha) -> Approval {
    judge(latest, |review| {
        if review.commit.as_ref() == Some(head) {
            Approval::Given
        } else {
            Approval::Lapsed(vec![])
        }
    })
}

/// A review covers the last plan of its commit that was published before it or, if there was none, the first one
/// without arguments. `shown` has each published plan with its time in milliseconds, oldest first.
pub fn of_plan(latest: &[Review], shown: &[(i64, Identity)], plan: &Identity) -> Approval {
    judge(latest, |review| {
        let mut of_its_commit = shown
            .iter()
            .filter(|(_, shown)| review.commit.as_ref() == Some(&shown.head));
        // A review's time is cut to the second, so a plan from that same second counts as not seen.
        let before = of_its_commit
            .clone()
            .rfind(|(at, _)| *at < review.submitted_at.as_millisecond());
        match before.or_else(|| of_its_commit.find(|(_, shown)| !shown.had_arguments)) {
            Some((_, seen)) if seen.is_same_plan(plan) => Approval::Given,
            _ if plan.changes.is_none() => of_commit(std::slice::from_ref(review), &plan.head),
            seen => Approval::Lapsed(
                seen.map(|(_, seen)| plan.differences(seen))
                    .unwrap_or_default(),
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use landfall_core::outcome::{Change, PlanChanges};

    use super::*;

    fn sha(digit: char) -> Sha {
        digit.to_string().repeat(40).parse().unwrap()
    }

    fn review(author: &str, verdict: Verdict, commit: char, second: i64) -> Review {
        let submitted_at = jiff::Timestamp::from_second(second).unwrap();
        Review {
            id: second,
            author: author.into(),
            verdict,
            commit: Some(sha(commit)),
            submitted_at,
        }
    }

    fn plan(commit: char, action: &str) -> Identity {
        let change = Change {
            action: action.into(),
            digest: action.into(),
        };
        let changes = Some(PlanChanges {
            by_address: [("aws_db.main".to_owned(), change)].into(),
        });
        Identity {
            head: sha(commit),
            had_arguments: action == "delete",
            fingerprint: "f".into(),
            changes,
        }
    }

    #[test]
    fn only_each_reviewers_last_word_counts() {
        let approval = |reviews: &[(&str, Verdict)]| {
            of_commit(
                &latest(
                    reviews
                        .iter()
                        .map(|&(author, verdict)| review(author, verdict, 'a', 1))
                        .collect(),
                ),
                &sha('a'),
            )
        };
        assert_eq!(
            approval(&[("x", Verdict::ChangesRequested), ("X", Verdict::Approved)]),
            Approval::Given
        );
        assert_eq!(
            approval(&[("x", Verdict::Approved), ("x", Verdict::Dismissed)]),
            Approval::Missing
        );
        assert_eq!(
            approval(&[("x", Verdict::Approved), ("y", Verdict::ChangesRequested)]),
            Approval::Missing
        );
    }

    #[test]
    fn an_approval_follows_the_plan_and_not_the_commit() {
        let reviews = [review("x", Verdict::Approved, 'a', 10)];
        let shown = [(5000, plan('a', "create")), (10_500, plan('a', "delete"))];
        assert_eq!(
            of_plan(&reviews, &shown, &plan('b', "create")),
            Approval::Given
        );
        let lapsed = Approval::Lapsed(vec!["aws_db.main (delete, was create)".into()]);
        assert_eq!(of_plan(&reviews, &shown, &plan('a', "delete")), lapsed);
        let provisioned = Identity {
            fingerprint: "g".into(),
            ..plan('b', "create")
        };
        assert_eq!(
            of_plan(&reviews, &shown, &provisioned),
            Approval::Lapsed(vec!["the project's configuration".into()])
        );
    }

    #[test]
    fn an_early_review_covers_the_first_plain_plan_of_its_commit() {
        let reviews = [review("x", Verdict::Approved, 'a', 1)];
        let shown = [
            (2000, plan('a', "delete")),
            (3000, plan('a', "create")),
            (4000, plan('a', "update")),
        ];
        let given = ["delete", "create", "update"]
            .map(|action| of_plan(&reviews, &shown, &plan('a', action)) == Approval::Given);
        assert_eq!(given, [false, true, false]);
    }

    #[test]
    fn without_plan_json_an_approval_holds_for_its_commit() {
        let reviews = [review("x", Verdict::Approved, 'a', 10)];
        let opaque = |commit| Identity {
            changes: None,
            ..plan(commit, "create")
        };
        assert_eq!(
            of_plan(&reviews, &[(1, opaque('a'))], &opaque('a')),
            Approval::Given
        );
        assert_eq!(
            of_plan(&reviews, &[(1, opaque('a'))], &opaque('b')),
            Approval::Lapsed(vec![])
        );
    }
}
