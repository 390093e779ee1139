//! Reads what a plan would do from its text, which is all that a script or a remote run gives.
//!
//! Terraform indents every value by more than two spaces, so no value can pass for one of the lines read here.

use std::collections::HashSet;

use landfall_core::outcome::{Counts, PlanSummary};
use ring::digest::{Context, SHA256};

const MOST_NAMES: usize = 10_000;

/// Follows the drift that a `-refresh-only` plan has found. Without drift, such a plan says "No changes".
const REFRESH_ONLY: &str = "This is a refresh-only plan";
const DRIFT_HEADING: &str = "Note: Objects have changed outside of";
const OUTPUTS_HEADING: &str = "Changes to Outputs:";

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '-', '+', '~']) && !line.starts_with("--")
}

/// Whether the line heads a list of changes, or counts them.
fn announces_changes(line: &str) -> bool {
    !is_indented(line)
        && (line.ends_with("will perform the following actions:")
            || line.ends_with("planned the following actions, but then encountered a problem:")
            || line.starts_with(OUTPUTS_HEADING)
            || parse_counts(line).is_some())
}

/// A digest of the lines that list changes, whatever stands around them.
#[derive(Default)]
struct ListedChanges {
    changes: Option<Context>,
    is_within_changes: bool,
    /// The latest list of drift. It counts only if the plan turns out to be refresh-only.
    drift: Option<Context>,
}

impl ListedChanges {
    pub fn push(&mut self, line: &str) {
        let line = line.trim_end();
        if announces_changes(line) {
            self.is_within_changes = true;
            self.drift = None;
        } else if !is_indented(line) && !line.is_empty() {
            self.is_within_changes = false;
        }

        if line.starts_with(DRIFT_HEADING) {
            self.drift = Some(Context::new(&SHA256));
        } else if line.starts_with(REFRESH_ONLY)
            && let Some(drift) = self.drift.take()
        {
            self.add(&hex::encode(drift.finish()));
        } else if self.is_within_changes && !line.is_empty() {
            self.add(line);
        } else if is_indented(line)
            && let Some(drift) = &mut self.drift
        {
            add_line(drift, line);
        }
    }

    fn add(&mut self, line: &str) {
        add_line(
            self.changes.get_or_insert_with(|| Context::new(&SHA256)),
            line,
        );
    }

    /// `None` if no change was listed.
    pub fn digest(&self) -> Option<String> {
        Some(hex::encode(self.changes.clone()?.finish()))
    }
}

fn add_line(digest: &mut Context, line: &str) {
    digest.update(line.as_bytes());
    digest.update(b"\n");
}

#[derive(Default)]
pub struct PlanReader {
    summary: Option<PlanSummary>,
    listed: ListedChanges,
    has_refreshed: bool,
}

impl PlanReader {
    pub fn push(&mut self, line: &str) {
        self.listed.push(line);
        self.has_refreshed |= line.contains(": Refreshing state...");
        if announces_changes(line) || line.starts_with(REFRESH_ONLY) {
            let summary = PlanSummary {
                has_changes: true,
                counts: parse_counts(line),
                changes_outputs: line.starts_with(OUTPUTS_HEADING),
                ..Default::default()
            };
            add_summary(&mut self.summary, summary);
        }

        if line.starts_with("No changes. ") {
            self.summary.get_or_insert_default();
        } else if line.starts_with(DRIFT_HEADING) {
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

    /// Whether changes have been listed.
    pub fn has_begun(&self) -> bool {
        self.listed.changes.is_some()
    }

    /// Whether the output has reached a list of drift or of changes.
    pub fn is_past_refresh(&self) -> bool {
        self.has_begun() || self.listed.drift.is_some()
    }

    /// `None` if the output held no plan.
    pub fn summary(&self) -> Option<PlanSummary> {
        Some(PlanSummary {
            has_refreshed: self.has_refreshed,
            ..self.summary.clone()?
        })
    }

    /// Equal for two outputs that list the same changes, whatever stands around them.
    pub fn digest(&self) -> String {
        self.listed.digest().unwrap_or_default()
    }
}

fn parse_counts(line: &str) -> Option<Counts> {
    let mut counts = Counts::default();
    for part in line.strip_prefix("Plan: ")?.split('.').next()?.split(", ") {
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
    total.has_refreshed |= more.has_refreshed;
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
