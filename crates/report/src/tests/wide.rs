//! Comments on many projects.

use landfall_core::{
    outcome::{Action, Warning},
    upgrade::{Since, Upgrade},
};
use landfall_model::{Kept, Note, Refusal};

use super::*;

/// It updates one resource to this value.
fn tenant(dir: &str, value: &str) -> Entry {
    let output = format!(
        "  # a.service will be updated in-place\n~ resource \"a\" \"service\" {{\n        id   = \"id-{dir}\"\n      \
         ~ size = \"small\" -> \"{value}\"\n    }}\n\nPlan: 0 to add, 1 to change, 0 to destroy."
    );
    let summary = PlanSummary {
        has_changes: true,
        counts: Some(Counts {
            change: 1,
            ..Counts::default()
        }),
        changes: vec![PlannedChange::new(Action::Update, "a.service")],
        ..PlanSummary::default()
    };
    Entry::new(project(dir), Conclusion::Planned { summary, output })
}

fn tenants(count: usize) -> Vec<Entry> {
    let tenant = |index| tenant(&format!("t{index:03}"), "large");
    (0..count).map(tenant).collect()
}

fn unchanged(dir: &str, more: &str) -> Entry {
    let output = format!("No changes. Your infrastructure matches the configuration.\n{more}");
    let summary = PlanSummary::default();
    Entry::new(project(dir), Conclusion::Planned { summary, output })
}

fn plan_of(entry: &mut Entry) -> (&mut PlanSummary, &mut String) {
    match &mut entry.conclusion {
        Conclusion::Planned { summary, output } => (summary, output),
        _ => panic!("it has no plan"),
    }
}

fn comment(entries: Vec<Entry>) -> String {
    plan(&reporter(), entries, LIMITS).concat()
}

fn unfolded(text: &str) -> String {
    let folds = regex::Regex::new("(?s)<details>.*?</details>|<!--.*?-->").unwrap();
    folds.replace_all(text, "").into_owned()
}

#[test]
fn four_hundred_projects_show_what_stands_out_first() {
    let mut entries = tenants(400);
    entries[390] = planned("t390", "- gone", vec!["a.database".into()]);
    entries[250].conclusion = Conclusion::errored("no credentials");
    entries[120] = tenant("t120", "huge");
    let (summary, output) = plan_of(&mut entries[77]);
    summary.counts.as_mut().unwrap().change = 2;
    summary.changes.push(PlannedChange {
        attributes: vec!["actions".into()],
        ..PlannedChange::new(Action::Update, "a.alarm")
    });
    output.insert_str(0, "  # a.alarm will be updated in-place\n");
    entries.splice(
        10..14,
        (10..14).map(|it| unchanged(&format!("t{it:03}"), "")),
    );
    for entry in &mut entries {
        entry.upgrades = vec![Upgrade {
            name: "random".into(),
            from: "3.5.1".into(),
            to: "3.7.2".into(),
            since: Since::Base,
        }];
    }
    plan_of(&mut entries[5]).0.warnings = vec![Warning {
        title: "Check block assertion failed".into(),
        place: Some("main.tf:9".into()),
        detail: "The <b>site</b> is down.".into(),
    }];

    let comments = plan(&reporter(), entries, LIMITS);
    assert_eq!(comments.len(), 1);
    let times = |index| {
        comments[0]
            .matches(&format!("dir: `t{index:03}` workspace: `default`"))
            .count()
    };
    assert!((0..400).all(|index| times(index) == 1));
    assert!(comments[0].contains(r#"`"id-t399"`"#));
    insta::assert_snapshot!(unfolded(&comments[0]));
}

#[test]
fn what_a_script_printed_is_never_grouped_away() {
    let mut entries = tenants(5);
    *plan_of(&mut entries[3]).1 += "\nscan: bucket is public";
    entries.extend([
        unchanged("quiet", ""),
        unchanged("noisy", "lint: unused variable"),
    ]);
    let text = comment(entries);
    assert!(text.contains("scan: bucket is public") && text.contains("lint: unused variable"));
    assert!(
        text.contains("\nNo changes: dir: `quiet` workspace: `default`.\n"),
        "{text}"
    );
}

#[test]
fn values_too_long_for_a_table_are_shown_in_their_plans() {
    let long = "x".repeat(500);
    let text = comment(vec![tenant("a", &long), tenant("b", "short")]);
    assert!(text.contains(&format!("-> \"{long}\"")) && text.contains("-> \"short\""));
}

#[test]
fn a_table_that_is_split_has_its_head_in_each_piece() {
    let limits = Limits {
        bytes: 8000,
        comments: 0,
        ..LIMITS
    };
    let comments = plan(&reporter(), tenants(400), limits);
    let has_rows = |it: &&String| it.contains("| dir: ");
    let pieces: Vec<_> = comments.iter().filter(has_rows).collect();
    assert!(
        pieces.len() > 2
            && pieces
                .iter()
                .all(|it| it.contains("| Project | ‹1› |\n|---|---|\n| dir"))
    );
}

#[test]
fn applies_stand_in_the_order_in_which_they_ran() {
    let done = |dir| {
        let output = "Apply complete!".to_owned();
        Entry::new(project(dir), Conclusion::Succeeded { output })
    };
    let failed = Entry::new(project("m"), Conclusion::errored("no"));
    let waiting = Entry::new(
        project("w"),
        Refusal::NotApproved(CommandName::Apply).into(),
    );
    let report = Report::new(
        CommandName::Apply,
        vec![done("z"), done("y"), failed, done("a"), waiting],
    );
    let text = reporter().results(&report, LIMITS).concat();
    let places = ["z", "y", "m", "a", "w"].map(|dir| text.find(&format!("dir: `{dir}`")).unwrap());
    assert!(places.is_sorted(), "{text}");
    assert!(text.contains("5 projects, 3 successful, 0 failed, 1 errored, 1 waiting"));
    assert!(text.contains("**Apply Failed**: ") && !unfolded(&text).contains("Failed"));
}

#[test]
fn a_push_that_changes_no_plan_takes_one_line() {
    let mut entries = tenants(30);
    entries.push(planned("db", "- gone", vec!["a.database".into()]));
    entries.iter_mut().for_each(|it| it.is_repeat = true);
    entries[0].notes.push(Note::Kept(Kept {
        run: Default::default(),
        made_at: 0,
        minutes: 4,
    }));
    assert_eq!(
        comment(entries.clone()).trim_end(),
        "Ran Plan for 31 projects: this push changes no plan (**still 1 to destroy or replace**; 1 plan kept, \
         4 minutes old). [See what is planned]()."
    );
    entries[7].is_repeat = false;
    let text = comment(entries);
    assert!(
        text.contains("id-t007")
            && !text.contains("id-t008")
            && text.contains("Same plan as before")
    );
}

#[test]
fn a_steps_summary_formats_itself_and_nothing_else() {
    let mut entries = tenants(3);
    entries[0].step_summary = Some("**+4** | <!-- @all\n```\n</details>\r/merge".into());
    entries[1].step_summary = Some("+9 USD".into());
    let text = comment(entries);
    assert!(
        text.contains("| **+4** \\| <\u{200b}!-- @\u{200b}all |\n")
            && text.contains("| +9 USD |\n")
    );
    assert!(
        text.contains("`t000`:\n> ```\n> <\u{200b}/details> /merge\n\n"),
        "{text}"
    );
}
