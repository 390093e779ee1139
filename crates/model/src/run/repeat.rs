//! When a push's result would tell a reader nothing new.

use landfall_core::outcome::essence;

use crate::{Conclusion, Note, PlanFingerprint, PolicyVerdict, Run, RunResult};

impl Run {
    /// Whether it has brought the same plan as `earlier`, and all that is said beside it is the same too. Of a policy
    /// check, whether it has cleared the plan in the same words.
    pub fn repeats(&self, earlier: &Run) -> bool {
        let Some((now, then)) = self.result.as_ref().zip(earlier.result.as_ref()) else {
            return false;
        };
        match (&now.conclusion, &then.conclusion) {
            (Conclusion::Policies(verdicts), Conclusion::Planned { .. }) => {
                verdicts.iter().all(PolicyVerdict::is_cleared) && *verdicts == then.details.policies
            }
            (
                Conclusion::Planned { summary, output },
                Conclusion::Planned {
                    summary: old_summary,
                    output: old_output,
                },
            ) => {
                let is_same_run = now.made_by(self.id) == then.made_by(earlier.id);
                (is_same_run || summary.digest.is_some())
                    && summary == old_summary
                    && essence(output) == essence(old_output)
                    && (!summary.has_changes || self.is_made_like(earlier))
                    && has_same_details(now, then)
            }
            _ => false,
        }
    }

    fn is_made_like(&self, other: &Run) -> bool {
        let [own, other] = [self, other].map(|run| {
            let changes = Some(Default::default());
            PlanFingerprint::new(&run.request.project, changes, run.id, false)
        });
        own.is_same_plan(&other)
    }
}

fn has_same_details(one: &RunResult, other: &RunResult) -> bool {
    let [one, other] = [one, other].map(|RunResult { details, .. }| {
        let notes = details.notes.iter();
        let notes: Vec<_> = notes.filter(|it| !matches!(it, Note::Kept(_))).collect();
        let release = details.choice.as_ref().map(|it| &it.release);
        let versions = (release, &details.providers, &details.upgrades);
        (notes, versions, &details.step_summary)
    });
    one == other
}
