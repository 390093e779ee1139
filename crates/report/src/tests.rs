mod wide;

use landfall_core::{
    ProjectId, StatusState,
    comment::{Action, CommandName, Grammar},
    outcome::{self, Counts, PlanSummary, PlannedChange},
};
use landfall_model::{
    Conclusion,
    status::{Context, Reason, Status, Tally},
};

use crate::{
    markdown::{code, fenced, selector, sentence},
    *,
};

const LIMITS: Limits = Limits {
    bytes: 65_536,
    comments: 3,
    whole_url: "https://tf.example.com/jobs/whole",
};

pub(crate) fn reporter() -> Reporter {
    Reporter {
        executable_name: "atlantis".into(),
        apply_allowed: true,
        ..Reporter::default()
    }
}

fn project(dir: &str) -> ProjectId {
    ProjectId {
        dir: dir.parse().unwrap(),
        ..ProjectId::default()
    }
}

pub(crate) fn planned(dir: &str, output: &str, destroyed: Vec<String>) -> Entry {
    let counts = Some(Counts {
        add: 1,
        destroy: destroyed.len() as u64,
        ..Counts::default()
    });
    let summary = PlanSummary {
        has_changes: true,
        counts,
        changes: Vec::from_iter(
            destroyed
                .into_iter()
                .map(|it| PlannedChange::new(outcome::Action::Destroy, it)),
        ),
        ..PlanSummary::default()
    };
    Entry::new(
        project(dir),
        Conclusion::Planned {
            summary,
            output: output.into(),
        },
    )
}

fn plan(reporter: &Reporter, entries: Vec<Entry>, limits: Limits) -> Vec<String> {
    reporter.results(&Report::new(CommandName::Plan, entries), limits)
}

/// The lines that CommonMark would read as Markdown, and whether every fence is closed.
fn outside_fences(text: &str) -> (Vec<&str>, bool) {
    let mut outside = Vec::new();
    let mut fence = 0;
    for line in text.lines() {
        let ticks = line.trim_start().len() - line.trim_start().trim_start_matches('`').len();
        match fence {
            0 if ticks >= 3 => fence = ticks,
            0 => outside.push(line),
            open if ticks >= open && ticks == line.trim().len() => fence = 0,
            _ => {}
        }
    }
    (outside, fence == 0)
}

#[test]
fn any_output_fits_its_limits_and_stays_inside_its_fence() {
    let mut random = fastrand::Rng::with_seed(7);
    let atoms = [
        "```",
        "`",
        "\n",
        "\n```\n",
        "</details>",
        "<details>",
        "é",
        " EVIL ",
        "````````````",
        &"x".repeat(900),
    ];
    for _ in 0..200 {
        let mut output = || {
            (0..random.usize(..300))
                .map(|_| atoms[random.usize(..atoms.len())])
                .collect::<String>()
        };
        let entries = ["a", "b", "c"]
            .map(|dir| planned(dir, &output(), vec![]))
            .into();
        let limits = Limits {
            bytes: random.usize(3000..20_000),
            comments: random.usize(..5),
            ..LIMITS
        };
        let pieces = plan(&reporter(), entries, limits);
        assert!(limits.comments == 0 || pieces.len() <= limits.comments);
        for comment in &pieces {
            let (outside, closed) = outside_fences(comment);
            assert!(comment.len() + 100 <= limits.bytes && closed, "{comment}");
            assert!(
                !outside.iter().any(|line| line.contains("EVIL")),
                "{comment}"
            );
            let count = |tag: &str| outside.iter().filter(|line| line.contains(tag)).count();
            assert_eq!(count("<details>"), count("</details>"), "{comment}");
        }
    }
}

#[test]
fn one_projects_many_destroys_do_not_hide_anothers() {
    let many = (0..5000)
        .map(|index| format!("aws_instance.fleet[{index}]"))
        .collect();
    let entries = vec![
        planned("big", &"- gone\n".repeat(40_000), many),
        planned("db", "- gone", vec!["aws_db.main".into()]),
    ];
    let pieces = plan(&reporter(), entries, LIMITS);
    assert!(pieces.len() <= 3 && pieces[0].contains("`db`: destroy `aws_db.main`"));
    assert!(pieces.last().unwrap().contains("### Plan Summary"));
    assert!(pieces[0].contains(LIMITS.whole_url));
}

#[test]
fn a_hint_selects_its_project_when_it_is_pasted_back() {
    let (bot_users, blocked_extra_args) = Default::default();
    let grammar = Grammar {
        executable_name: "atlantis".into(),
        bot_users,
        allowed: vec![CommandName::Plan],
        blocked_extra_args,
    };
    for dir in [".", "a b", "it's", "#x", "-rf", "$(x)", "é/ü", "a\\b"] {
        let asked = grammar.parse(&format!("atlantis plan {}", selector(&project(dir))));
        let Some(Ok(landfall_core::comment::Ask::Command(request))) = asked else {
            panic!("{asked:?}");
        };
        assert_eq!(
            (request.action, request.targets[0].dir.clone()),
            (Action::Plan, Some(project(dir).dir))
        );
    }
}

#[test]
fn other_peoples_text_stays_text() {
    assert_eq!(code("a`b\n@all"), "``a`b @all``");
    assert_eq!(code("`"), "`` ` ``");
    assert_eq!(fenced("", "```\nx"), "````\n```\nx\n````\n");
    assert_eq!(
        sentence("see `a_b` [x](y) @all"),
        "see `a_b` \\[x\\](y) @\u{200b}all"
    );
    assert_eq!(sentence("odd ` <b>"), "odd \\` \\<b\\>");
}

#[test]
fn the_diff_format_moves_markers_but_not_a_heredocs_dashes() {
    let output = "~ resource \"a\" \"b\" {\n      ~ input = <<-EOT\n            - item\n          - old\n        EOT\n      + id = 1";
    let pieces = plan(
        &Reporter {
            diff_format: true,
            ..reporter()
        },
        vec![planned("a", output, vec![])],
        LIMITS,
    );
    let moved = "! resource \"a\" \"b\" {\n!       input = <<-EOT\n            - item\n-           old\n        EOT\n+       id = 1";
    assert!(pieces[0].contains(moved), "{}", pieces[0]);
}

#[test]
fn the_apply_status_counts_what_is_done_and_names_what_is_not() {
    let describe = |state, tally| {
        let reason = Reason::Counted(Box::new(Tally { total: 3, ..tally }));
        let status = Status {
            state,
            reason,
            link: None,
            is_quiet: false,
        };
        reporter()
            .status(&Context::Combined(CommandName::Apply), &status, None)
            .description
    };
    let none = Tally::default;
    let pending = StatusState::Pending;
    assert_eq!(
        describe(
            pending,
            Tally {
                applied: 1,
                unchanged: 1,
                ..none()
            }
        ),
        "1/3 projects applied (1 up to date)."
    );
    assert_eq!(
        describe(
            pending,
            Tally {
                applied: 1,
                discarded: 1,
                unplanned: 1,
                ..none()
            }
        ),
        "1/3 projects applied, 1 not planned, 1 discarded."
    );
    assert_eq!(
        describe(
            StatusState::Failure,
            Tally {
                applied: 2,
                apply_failed: 1,
                ..none()
            }
        ),
        "1/3 projects failed to apply."
    );
    assert_eq!(
        describe(
            StatusState::Success,
            Tally {
                unchanged: 3,
                ..none()
            }
        ),
        "3/3 projects up to date."
    );
    assert_eq!(
        describe(
            StatusState::Success,
            Tally {
                applied: 3,
                skipped: vec![project("later")],
                ..none()
            }
        ),
        "3/3 projects applied successfully. Skipped: later."
    );
}
