//! The approvals that a push has ended.

use landfall_core::{ProjectId, Review, Verdict};

use super::{Approval, Difference, History, of_plan};
use crate::PlanFingerprint;

#[derive(Debug, Clone, PartialEq)]
pub struct EndedApproval {
    pub reviewer: String,
    pub projects: Vec<(ProjectId, Lapse)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Lapse {
    /// It had no plan when the approval last held.
    NewProject,
    /// As far as is known.
    Differs(Vec<Difference>),
}

/// A project that needs approval, with the plan that a push has brought.
pub(crate) struct Pushed<'a> {
    pub project: &'a ProjectId,
    pub history: History<'a>,
    pub plan: &'a PlanFingerprint,
}

impl Pushed<'_> {
    /// Whether the review covered a plan of the last commit before the push. `None` if there was none.
    fn was_covered_by(&self, review: &Review) -> Option<bool> {
        let shown = self
            .history
            .shown
            .iter()
            .filter(|it| it.publication.is_some());
        let mut earlier = shown
            .map(|it| &*it.plan)
            .filter(|it| it.head != self.plan.head);
        let last_head = &earlier.clone().next_back()?.head;
        // The forge may have moved it to the new head since.
        let review = Review {
            commit: review.commit.clone().filter(|it| *it != self.plan.head),
            ..review.clone()
        };
        let reviews = [review];
        Some(earlier.any(|it| {
            it.head == *last_head && of_plan(&reviews, &self.history, it) == Approval::Given
        }))
    }
}

/// One that had lapsed before is not named again.
pub(crate) fn ended(reviews: &[Review], pushed: &[Pushed]) -> Vec<EndedApproval> {
    let of_review = |review: &Review| {
        let before: Vec<_> = pushed.iter().map(|it| it.was_covered_by(review)).collect();
        let lapse = |(it, was_covered): (&Pushed, &Option<bool>)| {
            let now = of_plan(std::slice::from_ref(review), &it.history, it.plan);
            let lapse = match (now, was_covered) {
                (Approval::Lapsed(differences), Some(true)) => Lapse::Differs(differences),
                (Approval::Lapsed(_), None) if before.contains(&Some(true)) => Lapse::NewProject,
                _ => return None,
            };
            Some((it.project.clone(), lapse))
        };
        let projects: Vec<_> = pushed.iter().zip(&before).filter_map(lapse).collect();
        (!projects.is_empty()).then(|| EndedApproval {
            reviewer: review.author.clone(),
            projects,
        })
    };
    let approvals = reviews.iter().filter(|it| it.verdict == Verdict::Approved);
    approvals.filter_map(of_review).collect()
}
