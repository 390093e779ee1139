//! GitLab's approvals as reviews. An approval names no commit and can outlive a push, so its commit is worked out
//! from its time and the merge request's versions.

use jiff::{SignedDuration, Timestamp};
use landfall_core::{PullId, Review, Sha, Verdict};
use serde::Deserialize;

use super::{GitLab, wire};
use crate::{Result, found};

/// The note of an approval is written in the background, and is taken to be at most this late.
const NOTE_DELAY: SignedDuration = SignedDuration::from_secs(60);
const APPROVED: &str = "approved this merge request";

/// The counts are missing where there are no approval rules, as in the free edition.
#[derive(Deserialize)]
struct Approvals {
    approvals_required: Option<u32>,
    approvals_left: Option<u32>,
    approved_by: Vec<Approval>,
}

#[derive(Deserialize)]
struct Approval {
    user: wire::User,
    /// Only in newer releases.
    approved_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Reviewer {
    user: wire::User,
    state: String,
    created_at: Timestamp,
}

/// GitLab makes one at each push, and only then shows the new commit.
#[derive(Deserialize)]
struct Version {
    head_commit_sha: Option<Sha>,
    created_at: Timestamp,
}

impl GitLab {
    pub(super) async fn verdicts(&self, pull: &PullId) -> Result<Vec<Review>> {
        let approvals = self
            .account
            .fetch::<Approvals>(self.pull_call(pull, &["approvals"]));
        let reviewers = async {
            found(
                self.list::<Reviewer>(self.pull_call(pull, &["reviewers"]))
                    .await,
            )
        };
        let (approvals, reviewers, request) =
            tokio::try_join!(approvals, reviewers, self.merge_request(pull))?;
        let objectors: Vec<_> = reviewers
            .into_iter()
            .flatten()
            .filter(|it| it.state == "requested_changes")
            .collect();

        let has_rules = approvals.approvals_required > Some(0);
        let mut given = if approvals.approvals_left > Some(0) {
            Vec::new()
        } else {
            approvals.approved_by
        };
        // Without a rule, nothing in GitLab stops authors from approving their own work.
        given.retain(|approval| has_rules || approval.user.id != request.author.id);
        given.retain(|approval| {
            !objectors
                .iter()
                .any(|objector| objector.user.id == approval.user.id)
        });

        let mut reviews = self.dated(pull, given).await?;
        reviews.extend(objectors.into_iter().map(
            |Reviewer {
                 user, created_at, ..
             }| Review {
                id: review_id(&user, created_at),
                author: user.username,
                verdict: Verdict::ChangesRequested,
                commit: None,
                submitted_at: created_at,
            },
        ));
        reviews.sort_by_key(|review| review.submitted_at);
        Ok(reviews)
    }

    /// Each gets the earliest time at which it can have been given, and a commit only if there is no doubt of it.
    async fn dated(&self, pull: &PullId, approvals: Vec<Approval>) -> Result<Vec<Review>> {
        if approvals.is_empty() {
            return Ok(Vec::new());
        }
        let needs_notes = approvals
            .iter()
            .any(|approval| approval.approved_at.is_none());
        let notes = if needs_notes {
            self.notes(pull).await?
        } else {
            Vec::new()
        };
        let mut versions: Vec<Version> = self.list(self.pull_call(pull, &["versions"])).await?;
        versions.sort_by_key(|version| version.created_at);
        let review = |Approval { user, approved_at }| {
            let note = notes
                .iter()
                .rfind(|note| note.system && note.author.id == user.id && note.body == APPROVED);
            let noted = note.and_then(|note| {
                Some((
                    note.created_at.checked_sub(NOTE_DELAY).ok()?,
                    note.created_at,
                ))
            });
            let span = approved_at.map(|at| (at, at)).or(noted);
            let submitted_at = span.map_or(Timestamp::UNIX_EPOCH, |(from, _)| from);
            Review {
                id: review_id(&user, submitted_at),
                author: user.username,
                verdict: Verdict::Approved,
                commit: span.and_then(|(from, to)| head_throughout(&versions, from, to)),
                submitted_at,
            }
        };
        Ok(approvals.into_iter().map(review).collect())
    }
}

/// GitLab shows no id. The audit log takes each id once, so one person's later approval needs another.
fn review_id(user: &wire::User, at: Timestamp) -> i64 {
    (user.id << 40) ^ at.as_millisecond()
}

/// The one commit that was the head for all of this time, or since the opening if that came later.
fn head_throughout(versions: &[Version], from: Timestamp, to: Timestamp) -> Option<Sha> {
    let first = versions
        .partition_point(|version| version.created_at < from)
        .saturating_sub(1);
    let (earliest, later) = versions
        [first..versions.partition_point(|version| version.created_at <= to)]
        .split_first()?;
    if later
        .iter()
        .any(|it| it.head_commit_sha != earliest.head_commit_sha)
    {
        return None;
    }
    earliest.head_commit_sha.clone()
}

#[test]
fn an_approval_gets_a_commit_only_when_no_push_is_near() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let version = |(digit, second): (&str, i64)| Version {
        head_commit_sha: digit.repeat(40).parse().ok(),
        created_at: at(second),
    };
    let versions = [("a", 100), ("b", 200), ("b", 300), ("a", 400)].map(version);
    for (from, to, expected) in [
        (0, 99, None),
        (50, 110, Some("aaaaaaa")),
        (199, 199, Some("aaaaaaa")),
        (200, 200, None),
        (150, 210, None),
        (201, 201, Some("bbbbbbb")),
        (250, 310, Some("bbbbbbb")),
        (150, 450, None),
        (401, 460, Some("aaaaaaa")),
    ] {
        assert_eq!(
            head_throughout(&versions, at(from), at(to))
                .as_ref()
                .map(Sha::short),
            expected,
            "{from} to {to}"
        );
    }
    assert_eq!(head_throughout(&[], at(1), at(2)), None);
}
