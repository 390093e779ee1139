//! Reads what a plan would do from its text, which is all that a script or a remote run gives.
//!
//! Terraform indents every value by more than two spaces, so no value can pass for one of the lines read here.

use std::collections::HashSet;

use landfall_core::outcome::{Counts, PlanSummary};
use ring::digest::{Context, SHA256};

const MOST_NAMES: usize = 10_000;

#[derive(Default, PartialEq)]
enum Part {
    #[default]
    Before,
    Changes,
    After,
}

#[derive(Default)]
pub struct PlanReader {
    summary: Option<PlanSummary>,
    part: Part,
    changes: Option<Context>,
}

impl PlanReader {
    pub fn push(&mut self, line: &str) {
        let is_indented = line.starts_with([' ', '-', '+', '~']) && !line.starts_with("--");
        let changes_outputs = line.starts_with("Changes to Outputs:");
        let is_heading = !is_indented
            && (line.ends_with("will perform the following actions:")
                || line
                    .ends_with("planned the following actions, but then encountered a problem:")
                || changes_outputs);
        let counts = line.strip_prefix("Plan: ").and_then(parse_counts);
        if is_heading || counts.is_some() {
            self.part = Part::Changes;
            add_summary(
                &mut self.summary,
                PlanSummary {
                    has_changes: true,
                    counts,
                    changes_outputs,
                    ..Default::default()
                },
            );
        } else if self.part == Part::Changes && !is_indented && !line.is_empty() {
            self.part = Part::After;
        }
        if self.part == Part::Changes && !line.trim().is_empty() {
            let digest = self.changes.get_or_insert_with(|| Context::new(&SHA256));
            digest.update(line.trim_end().as_bytes());
            digest.update(b"\n");
        }

        if line.starts_with("No changes. ") {
            self.summary.get_or_insert_default();
        } else if line.starts_with("Note: Objects have changed outside of") {
            self.summary.get_or_insert_default().changed_outside = true;
        } else if let Some(remark) = line
            .strip_prefix("  # ")
            .or_else(|| line.strip_prefix("# "))
        {
            self.read_remark(remark);
        }
    }

    fn read_remark(&mut self, remark: &str) {
        const REPLACED: [&str; 4] = [
            " is tainted, so must be replaced",
            " must be replaced",
            " will be replaced, as requested",
            " will be replaced due to changes in replace_triggered_by",
        ];
        let destroyed = remark.strip_suffix(" will be destroyed");
        let Some(address) =
            destroyed.or_else(|| REPLACED.iter().find_map(|end| remark.strip_suffix(end)))
        else {
            return;
        };
        let summary = self.summary.get_or_insert_default();
        summary.has_changes = true;
        let names = if destroyed.is_some() {
            &mut summary.destroyed
        } else {
            &mut summary.replaced
        };
        if names.len() < MOST_NAMES {
            names.push(address[..address.floor_char_boundary(1000)].to_owned());
        }
    }

    pub fn has_begun(&self) -> bool {
        self.part != Part::Before
    }

    /// `None` if the output held no plan.
    pub fn summary(&self) -> Option<PlanSummary> {
        self.summary.clone()
    }

    /// Equal for two outputs that list the same changes, whatever stands around them.
    pub fn digest(&self) -> String {
        self.changes
            .clone()
            .map(|digest| hex::encode(digest.finish()))
            .unwrap_or_default()
    }
}

fn parse_counts(text: &str) -> Option<Counts> {
    let mut counts = Counts::default();
    for part in text.split('.').next()?.split(", ") {
        let (number, verb) = part.split_once(" to ")?;
        let number = number.parse().ok()?;
        match verb {
            "import" => counts.import = number,
            "add" => counts.add = number,
            "change" => counts.change = number,
            "destroy" => counts.destroy = number,
            "forget" => counts.forget = number,
            _ => {}
        }
    }
    Some(counts)
}

/// The plans that a stage's steps have printed.
#[derive(Default)]
pub struct Plans {
    pub total: Option<PlanSummary>,
    digests: HashSet<String>,
    /// The total is that of the built-in `plan` step.
    pub is_saved_plan: bool,
}

impl Plans {
    /// A plan that is shown again, as by `terraform show`, counts once. A filter may have changed its text.
    pub fn add(&mut self, summary: PlanSummary, digest: String) {
        let does_the_same = |it: &PlanSummary| {
            (&it.counts, &it.destroyed, &it.replaced)
                == (&summary.counts, &summary.destroyed, &summary.replaced)
        };
        let repeats_saved = self.is_saved_plan && self.total.as_ref().is_some_and(does_the_same);
        let is_repeat = !self.digests.insert(digest) || repeats_saved;
        if !(is_repeat && summary.counts.is_some()) {
            add_summary(&mut self.total, summary);
        }
    }
}

/// One script may plan several configurations.
fn add_summary(total: &mut Option<PlanSummary>, more: PlanSummary) {
    let total = total.get_or_insert_default();
    total.has_changes |= more.has_changes;
    total.changes_outputs |= more.changes_outputs;
    total.changed_outside |= more.changed_outside;
    total.destroyed.extend(more.destroyed);
    total.replaced.extend(more.replaced);
    if let Some(more) = more.counts {
        let Counts {
            import,
            add,
            change,
            destroy,
            forget,
        } = total.counts.get_or_insert_default();
        for (sum, more) in [
            (import, more.import),
            (add, more.add),
            (change, more.change),
            (destroy, more.destroy),
            (forget, more.forget),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
