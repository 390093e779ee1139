//! A digest of a plan stage's text, by which two plans are compared when there is no JSON.

use std::collections::BTreeMap;

use ring::digest::{Context, SHA256};

use super::{
    Transcript,
    plan::{ListedChanges, add_line},
};

/// Any further sources are read as one.
const MOST_SOURCES: usize = 10_000;

/// Of one program's output.
pub struct OutputDigest {
    whole: Context,
    /// Terragrunt interleaves the lines of its units in any order, so each unit is read by itself.
    by_source: BTreeMap<String, ListedChanges>,
}

impl Default for OutputDigest {
    fn default() -> Self {
        Self {
            whole: Context::new(&SHA256),
            by_source: BTreeMap::new(),
        }
    }
}

impl OutputDigest {
    /// `source` is the unit and stream that Terragrunt's prefix names, or empty.
    pub fn push(&mut self, source: &str, line: &str) {
        add_line(&mut self.whole, line);
        let has_room = self.by_source.len() < MOST_SOURCES || self.by_source.contains_key(source);
        let source = if has_room { source } else { "" };
        let source = &source[..source.floor_char_boundary(1000)];
        self.by_source
            .entry(source.to_owned())
            .or_default()
            .push(line);
    }
}

/// Of the steps of one stage, in their order.
pub struct StageDigest {
    whole: Context,
    changes: Context,
    has_plan: bool,
}

impl Default for StageDigest {
    fn default() -> Self {
        Self {
            whole: Context::new(&SHA256),
            changes: Context::new(&SHA256),
            has_plan: false,
        }
    }
}

impl StageDigest {
    pub fn add(&mut self, step: &Transcript) {
        self.has_plan |= step.plan.summary().is_some();
        self.whole
            .update(step.digest.whole.clone().finish().as_ref());
        for (source, listed) in &step.digest.by_source {
            if let Some(digest) = listed.digest() {
                add_line(&mut self.changes, &format!("{source} {digest}"));
            }
        }
    }

    /// Covers the listed changes, or the whole output if no plan was recognised.
    pub fn finish(&self) -> String {
        let digest = if self.has_plan {
            &self.changes
        } else {
            &self.whole
        };
        hex::encode(digest.clone().finish())
    }
}
