//! Nothing is applied that its approver, and whoever asked for the apply, could not have seen.

use landfall_core::{ProjectId, Verdict};
use landfall_model::{CommandKind, Run};

use crate::{
    Simulation,
    cloud::PlanFile,
    forge::{GivenReview, Moment},
    git::CommitId,
    names::commit_of,
    queue::ScopeIndex,
};

fn was_shown_before(plan: &PlanFile, moment: Moment) -> bool {
    plan.shown_at.is_some_and(|at| at < moment)
}

impl Simulation {
    /// The plans of one project of one pull request.
    fn plans_beside<'a>(&'a self, plan: &'a PlanFile) -> impl Iterator<Item = &'a PlanFile> {
        let plans = self.cloud.plans.iter();
        plans.filter(|it| it.scope == plan.scope && it.project == plan.project)
    }

    /// The reviewer has seen a plan that does the same. Or else they have seen the code of a head,
    /// with its plain plans silenced or yet to come, and this does the same as one of those.
    ///
    /// For an import, they have seen the head.
    pub(super) fn check_approval(
        &self,
        scope: ScopeIndex,
        run: &Run,
        plan: Option<usize>,
        review: Option<GivenReview>,
    ) {
        let review = match review {
            Some(review) if review.verdict == Verdict::Approved => review,
            _ => panic!("#{scope} changes {} without an approval", run.project()),
        };
        let pull = &self.forge.pulls[scope];
        let Some(plan) = plan.map(|index| &self.cloud.plans[index]) else {
            assert!(
                pull.had_head_before(commit_of(&run.request.project.head), review.at),
                "#{scope} changes {} from a head that its approver did not see",
                run.project()
            );
            return;
        };
        let is_plain = |plan: &PlanFile| plan.intent.arguments.is_empty();
        let saw_only_the_code = |head| {
            let mut of_head = self.plans_beside(plan).filter(|it| it.head == head);
            pull.had_head_before(head, review.at)
                && (self.options.silences_comments
                    || !of_head.any(|it| is_plain(it) && was_shown_before(it, review.at)))
        };
        let mut same = self
            .plans_beside(plan)
            .filter(|it| plan.intent.is_within(&it.intent));
        assert!(
            same.any(|it| {
                was_shown_before(it, review.at) || (is_plain(it) && saw_only_the_code(it.head))
            }),
            "#{scope} applies a plan of {} that its approver did not see",
            run.project()
        );
    }

    /// The reviewer has seen the head, or else the project as the head has it.
    pub(super) fn check_skip_approval(
        &self,
        scope: ScopeIndex,
        project: &ProjectId,
        head: CommitId,
    ) {
        let pull = &self.forge.pulls[scope];
        let plans = self.cloud.plans.iter();
        let of_head =
            plans.filter(|it| it.scope == scope && it.project == *project && it.head == head);
        let alike = of_head.flat_map(|plan| {
            self.plans_beside(plan)
                .filter(|it| plan.intent.is_within(&it.intent))
        });
        let heads: Vec<_> = alike.map(|it| it.head).chain([head]).collect();
        let covers = |review: &GivenReview| {
            review.verdict == Verdict::Approved
                && heads
                    .iter()
                    .any(|head| pull.had_head_before(*head, review.at))
        };
        assert!(
            !self.options.server.needs_approval || pull.reviews.iter().any(covers),
            "#{scope} skips a project at a head that nobody approved"
        );
    }

    /// An `apply` comment means the plans that were on the pull request when it was written or, if
    /// those are silenced, that had been made by then.
    pub(super) fn check_plan_was_seen(&self, scope: ScopeIndex, run: &Run, plan: usize) {
        let CommandKind::Comment { id, .. } = self.server.command(run.command).spec.kind else {
            return;
        };
        let plan = &self.cloud.plans[plan];
        let mut same = self
            .plans_beside(plan)
            .filter(|it| it.intent == plan.intent);
        assert!(
            same.any(|it| was_shown_before(it, id.0)
                || (self.options.silences_comments && it.made_at < id.0)),
            "#{scope} applies a plan of {} that was shown after the comment",
            run.project()
        );
    }
}
