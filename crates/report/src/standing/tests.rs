use landfall_core::{ProjectId, comment::Target};
use landfall_model::{Lack, Refusal, locks::Holder};

use super::*;
use crate::tests::reporter;

/// `dir`, `dir@workspace` or `dir=name`.
fn project(text: &str) -> ProjectId {
    let (place, name) = text.split_once('=').unzip();
    let place = place.unwrap_or(text);
    let (dir, workspace) = place.split_once('@').unwrap_or((place, "default"));
    ProjectId {
        dir: dir.parse().unwrap(),
        workspace: workspace.parse().unwrap(),
        name: name.map(|it| it.parse().unwrap()),
    }
}

fn group(standing: Standing, projects: impl IntoIterator<Item = impl AsRef<str>>) -> Group {
    Group {
        standing,
        projects: projects
            .into_iter()
            .map(|it| project(it.as_ref()))
            .collect(),
        is_applied_by_merge: false,
        is_deleted: false,
        narrowing: None,
        upstream: Default::default(),
    }
}

fn summary(groups: Vec<Group>) -> Summary {
    Summary {
        automerges: false,
        reach: Reach::Known,
        work: vec![],
        groups,
        in_the_way: vec![],
    }
}

#[test]
fn each_row_has_the_commands_for_just_its_projects() {
    let text = reporter().standing(&summary(vec![
        group(Standing::Ready, ["a", "b c", "d@prod", "e=app"]),
        group(Standing::Waits(Wait::Approval), ["x|y"]),
        group(Standing::Applied, ["z"]),
    ]));
    assert_eq!(
        text,
        "**Status**: 1 of 6 projects done.\n\n\
         | Projects | Standing | Next |\n|---|---|---|\n\
         | `a`, `b c`, `d/prod`, `app` | Planned, ready to apply | Comment `atlantis apply -p app` and \
         `atlantis apply -d a -d 'b c'` and `atlantis apply -d d -w prod` |\n\
         | `x\\|y` | Planned, waiting for an approval | Get a review, then comment `atlantis apply -d 'x\\|y'` |\n\
         | `z` | Applied already |  |"
    );
}

#[test]
fn four_hundred_projects_take_a_few_lines_and_get_a_command_that_is_allowed() {
    let wide = Summary {
        in_the_way: vec![project("broken")],
        ..summary(vec![
            group(Standing::PlanFailed, ["broken"]),
            group(Standing::Ready, (0..399).map(|it| format!("t{it}"))),
        ])
    };
    let text = reporter().standing(&wide);
    assert!(text.len() < 600 && text.contains("and 379 more"), "{text}");
    assert!(text.contains("`atlantis apply --exclude broken`"), "{text}");
    let strict = Reporter {
        disable_apply_all: true,
        ..reporter()
    };
    assert!(strict.standing(&wide).contains("-d t6 -d t7`, and so on"));
}

#[test]
fn a_command_with_nothing_to_do_says_why() {
    let say = |why| reporter().nothing_ran(CommandName::Apply, &why);
    assert_eq!(
        say(NothingRan::NoneDue(vec![
            group(Standing::Discarded, ["a"]),
            group(Standing::Applied, ["b", "c"]),
        ])),
        "No plan is left to apply:\n\n\
         - `a`: The plan was discarded. Comment `atlantis plan -d a`.\n\
         - `b`, `c`: Applied already."
    );
    let target = Target {
        dir: "env/*".parse().ok(),
        ..Target::default()
    };
    assert!(say(NothingRan::Unmatched(vec![target])).contains("matches `-d 'env/*'`"));
}

#[test]
fn a_refusal_offers_a_command_only_where_one_can_be_commented() {
    let reporter = reporter();
    let about =
        |project: &[ProjectId]| reporter.refusal_in_comment(&Refusal::PlanDiscarded, project);
    let app = [project("a=app")];
    assert!(about(&app).ends_with("Plan again: comment `atlantis plan -p app`."));
    assert!(about(&[]).ends_with("Plan again: comment `atlantis plan`."));
    assert!(
        reporter
            .refusal(&Refusal::PlanDiscarded)
            .ends_with("Plan again.")
    );
}

#[test]
fn a_refused_apply_says_what_each_project_lacks_and_keeps_its_exclusions() {
    let refusal = Refusal::Unplanned {
        projects: vec![
            (project("a"), Lack::InLine(Holder::Pull(7))),
            (project("b"), Lack::PlanFailed),
        ],
        excluded: vec!["prod/*".parse().unwrap()],
        has_other_plans: true,
    };
    let text = reporter().refusal_in_comment(&refusal, &[]);
    for phrase in [
        "`a`: in line for the lock of pull #7",
        "`b`: the plan failed. Push a fix, or comment `atlantis plan -d b`",
        "`atlantis apply --exclude 'prod/*' --exclude a --exclude b`",
    ] {
        assert!(text.contains(phrase), "{text}");
    }
}
