//! Reads the changes out of a plan's text. Terraform has left the sensitive values out of that text, so none can
//! reach a page from here. It indents every value by more than four spaces, so no value can pass for structure.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Serialize;

/// In the order in which a reviewer should see them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Destroy,
    Replace,
    Forget,
    Update,
    Create,
    Import,
    Move,
    Read,
    ChangedOutside,
    Output,
}

const PHRASES: [(&str, Effect); 14] = [
    (" will be destroyed", Effect::Destroy),
    (" is tainted, so must be replaced", Effect::Replace),
    (" is tainted, so it must be replaced", Effect::Replace),
    (" must be replaced", Effect::Replace),
    (" will be replaced", Effect::Replace),
    (" will no longer be managed", Effect::Forget),
    (" will be removed from the", Effect::Forget),
    (" will be updated in-place", Effect::Update),
    (" will be created", Effect::Create),
    (" will be imported", Effect::Import),
    (" has moved to", Effect::Move),
    (" will be read during apply", Effect::Read),
    (" has changed", Effect::ChangedOutside),
    (" has been deleted", Effect::ChangedOutside),
];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Change {
    pub address: String,
    pub effect: Effect,
    /// Terraform's reasons, such as "because it is not in configuration".
    pub notes: Vec<String>,
    pub lines: Vec<Line>,
}

/// One line of a change, without the indentation that all share.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Line {
    pub mark: Mark,
    /// The whole line or, where one value becomes another, what stands before them.
    pub text: String,
    pub before: Option<String>,
    pub after: Option<String>,
    pub forces_replacement: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Added,
    Removed,
    Changed,
    Unchanged,
}

/// Where `pattern` first stands outside double quotes.
fn find_unquoted(text: &str, pattern: &str) -> Option<usize> {
    let mut quoted = false;
    let mut escaped = false;
    text.char_indices().find_map(|(at, c)| {
        let found = !quoted && text[at..].starts_with(pattern);
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        found.then_some(at)
    })
}

impl Line {
    fn new(line: &str) -> Self {
        let forcing = line.strip_suffix(" # forces replacement");
        let text = forcing.unwrap_or(line);
        let mark = match text.trim_start().split(' ').next() {
            Some("+") => Mark::Added,
            Some("-") => Mark::Removed,
            Some("~" | "-/+" | "+/-") => Mark::Changed,
            _ => Mark::Unchanged,
        };
        let halves = || {
            let (text, values) = text.split_at(find_unquoted(text, " = ")? + 3);
            let (before, after) = values.split_at(find_unquoted(values, " -> ")?);
            Some((text, Some(before.to_owned()), Some(after[4..].to_owned())))
        };
        let (text, before, after) = (mark == Mark::Changed)
            .then(halves)
            .flatten()
            .unwrap_or((text, None, None));
        Self {
            mark,
            text: text.to_owned(),
            before,
            after,
            forces_replacement: forcing.is_some(),
        }
    }
}

fn heading(remark: &str) -> Option<Change> {
    if remark.starts_with('(') {
        return None;
    }
    let found = PHRASES
        .iter()
        .filter_map(|&(phrase, effect)| Some((find_unquoted(remark, phrase)?, phrase, effect)));
    let (at, phrase, effect) = found.min()?;
    let is_plain =
        remark[at..] == *phrase && !phrase.contains("tainted") && effect != Effect::ChangedOutside;
    let notes = if is_plain {
        vec![]
    } else {
        vec![remark[at + 1..].to_owned()]
    };
    Some(Change {
        address: remark[..at].to_owned(),
        effect,
        notes,
        lines: vec![],
    })
}

#[derive(PartialEq)]
enum Place {
    Outside,
    Heading,
    Body,
    Outputs,
}

/// The most harmful first. A plan that ran twice counts once.
pub fn changes<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Change> {
    let mut changes = Vec::<Change>::new();
    let mut place = Place::Outside;
    for line in lines {
        let remark = line
            .strip_prefix("  # ")
            .or_else(|| line.strip_prefix(" # "));
        let output = ["  + ", "  - ", "  ~ "]
            .iter()
            .find_map(|mark| line.strip_prefix(mark));
        if let Some(change) = remark.and_then(heading) {
            changes.push(change);
            place = Place::Heading;
        } else if line == "Changes to Outputs:" {
            place = Place::Outputs;
        } else if place == Place::Outputs
            && let Some((name, _)) = output.and_then(|it| it.split_once(' '))
        {
            let lines = vec![Line::new(&line[2..])];
            changes.push(Change {
                address: format!("output.{name}"),
                effect: Effect::Output,
                notes: vec![],
                lines,
            });
        } else if let Some(change) = changes.last_mut() {
            let is_within = line.is_empty() || line.starts_with("    ");
            match (&place, remark) {
                (Place::Heading, Some(note)) => {
                    change.notes.push(note.trim_matches(['(', ')']).to_owned())
                }
                (Place::Heading, None) => {
                    place = if line.ends_with('{') {
                        Place::Body
                    } else {
                        Place::Outside
                    }
                }
                (Place::Body, _) if is_within && line != "    }" => {
                    change.lines.push(Line::new(
                        line.strip_prefix("      ").unwrap_or(line.trim_start()),
                    ));
                }
                (Place::Outputs, _) if is_within => {
                    change.lines.extend(line.get(2..).map(Line::new))
                }
                _ => place = Place::Outside,
            }
        }
    }
    let mut seen = HashSet::new();
    changes.retain(|change| seen.insert(change.clone()));
    changes.sort_by_key(|change| change.effect);
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = r#"Terraform will perform the following actions:

  # a.new[" will be destroyed"] will be created
  + resource "a" "new" {
      + script = <<-EOT
              # a.fake will be destroyed
            }
        EOT
    }

  # a.swap must be replaced
-/+ resource "a" "swap" {
      ~ name   = "x -> \"y" -> "z" # forces replacement
      ~ secret = (sensitive value)
    }

  # a.old will be destroyed
  # (because a.old is not in configuration)
  - resource "a" "old" {
      - id = "1" -> null
    }

  # a.empty will be created
  + resource "a" "empty" {}

Plan: 3 to add, 0 to change, 2 to destroy.

Changes to Outputs:
  ~ tags = {
      + team = "a"
    }

You can apply this plan.
    indented = 1
"#;

    #[test]
    fn a_plan_is_read_with_destroys_first_and_no_value_passes_for_a_resource() {
        let changes = changes(PLAN.lines().chain(PLAN.lines()));
        let outline: Vec<_> = changes
            .iter()
            .map(|it| (it.address.as_str(), it.effect, it.lines.len()))
            .collect();
        let expected = [
            ("a.old", Effect::Destroy, 1),
            ("a.swap", Effect::Replace, 2),
            (r#"a.new[" will be destroyed"]"#, Effect::Create, 4),
            ("a.empty", Effect::Create, 0),
            ("output.tags", Effect::Output, 3),
        ];
        assert_eq!(outline, expected);
        assert_eq!(changes[0].notes, ["because a.old is not in configuration"]);
        let Line {
            text,
            before,
            after,
            forces_replacement,
            ..
        } = &changes[1].lines[0];
        assert_eq!((text.as_str(), *forces_replacement), ("~ name   = ", true));
        assert_eq!(
            (before.as_deref(), after.as_deref()),
            (Some(r#""x -> \"y""#), Some(r#""z""#))
        );
    }

    #[test]
    fn shuffled_and_cut_lines_name_only_what_they_hold() {
        let mut random = fastrand::Rng::with_seed(4);
        let text = PLAN.replace('a', "ä").replace("creäted", "created");
        for _ in 0..500 {
            let cut = |line: &str| line.chars().take(random.usize(..90)).collect::<String>();
            let mut lines: Vec<_> = text.lines().map(cut).collect();
            random.shuffle(&mut lines);
            for change in changes(lines.iter().map(String::as_str)) {
                assert!(
                    text.contains(change.address.trim_start_matches("output."))
                        && change.address != "ä.fäke"
                );
            }
        }
    }
}
