use super::*;
use crate::{
    ApplyMode, Locking, PolicyMode,
    Requirement::{Approved, Mergeable, Undiverged},
    Workspace,
    comment::CommandName,
    workflow::{Hook, Workflow},
};

const ENTRIES: &str = "
repos:
- id: /.*/
  branch: /^main$/
  repo_config_file: first.yaml
  plan_requirements: [undiverged]
  apply_requirements: [approved]
  import_requirements: [approved]
  allowed_overrides: [workflow]
  pre_workflow_hooks: [{run: a, commands: 'plan, unlock', unknown: x}]
  post_workflow_hooks: [run: b]
- id: github.com/acme/infra
  apply_requirements: []
  import_requirements: [mergeable]
  allowed_overrides: []
  pre_workflow_hooks: [{run: c, shell: bash, shellArgs: -e -c}]
  post_workflow_hooks: [{run: d, description: Tidy}]
- id: github.com/acme/other
  apply_requirements: [mergeable]
";

#[test]
fn the_last_entry_to_set_a_key_wins() {
    let rules = server(ENTRIES).rules(&repo(), true);
    let merged = project(&rules, "");
    let lists = [
        merged.plan_requirements,
        merged.apply_requirements,
        merged.import_requirements,
    ];
    assert_eq!(lists, [[Undiverged], [Approved], [Mergeable]]);
    assert!(
        refusal(&rules, "projects: [{dir: a, workflow: default}]")
            .contains("not allowed to set `workflow`")
    );
}

#[test]
fn branch_and_file_come_from_the_last_entry_alone() {
    let own = server(ENTRIES).rules(&repo(), false);
    assert!(own.allows_branch("dev") && own.config_file() == "atlantis.yaml");
    let general = server(ENTRIES).rules(
        &RepoId {
            host: "other".to_owned(),
            ..repo()
        },
        false,
    );
    assert!(
        general.allows_branch("main")
            && !general.allows_branch("dev")
            && general.config_file() == "first.yaml"
    );
}

#[test]
fn hooks_of_all_entries_run() {
    let rules = server(ENTRIES).rules(&repo(), false);
    let names = |hooks: Vec<Hook>| {
        hooks
            .into_iter()
            .map(|hook| hook.description)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        names(rules.pre_hooks(CommandName::Plan)),
        ["Pre workflow hook #0", "Pre workflow hook #1"]
    );
    assert_eq!(
        names(rules.pre_hooks(CommandName::Apply)),
        ["Pre workflow hook #1"]
    );
    assert_eq!(
        rules.pre_hooks(CommandName::Apply)[0].script.shell_args,
        ["-e", "-c"]
    );
    assert_eq!(
        names(rules.post_hooks(CommandName::Plan, "main")),
        ["Post workflow hook #0", "Tidy"]
    );
    assert_eq!(names(rules.post_hooks(CommandName::Plan, "dev")), ["Tidy"]);
}

#[test]
fn an_override_takes_effect_only_with_leave() {
    type Check = fn(&Project) -> bool;
    let cases: [(&str, &str, Check); 10] = [
        ("plan_requirements", "[mergeable]", |p| {
            p.plan_requirements == [Mergeable]
        }),
        ("apply_requirements", "[]", |p| {
            p.apply_requirements.is_empty()
        }),
        ("import_requirements", "[approved]", |p| {
            p.import_requirements == [Approved]
        }),
        ("workflow", "one", |p| {
            p.workflow.as_ref().is_some_and(Workflow::has_scripts)
        }),
        ("delete_source_branch_on_merge", "true", |p| {
            p.delete_source_branch_on_merge
        }),
        ("repo_locking", "false", |p| p.locking == Locking::Disabled),
        ("repo_locks", "{mode: on_apply}", |p| {
            p.locking == Locking::OnApply
        }),
        ("custom_policy_check", "true", |p| {
            p.policy_check == PolicyMode::Custom
        }),
        ("silence_pr_comments", "[apply]", |p| {
            p.silence_apply_comments && !p.silence_plan_comments
        }),
        ("apply_mode", "after_merge", |p| {
            p.apply_mode == ApplyMode::AfterMerge
        }),
    ];
    for (key, value, holds) in cases {
        let allowing = rules(&format!(
            "apply_requirements: [approved], allowed_overrides: [{key}]"
        ));
        assert!(
            holds(&project(&allowing, &format!("{key}: {value}")))
                && !holds(&project(&allowing, "")),
            "{key}"
        );
        assert!(
            holds(&project(&rules(&format!("{key}: {value}")), "")),
            "{key} on the server"
        );
        let error = refusal(
            &rules(""),
            &format!("projects:\n- dir: a\n  {key}: {value}"),
        );
        assert!(
            error.contains(":4:") && error.contains(&format!("`allowed_overrides: [{key}]`")),
            "{error}"
        );
    }
}

#[test]
fn top_level_defaults_need_leave_and_skip_unlisted_projects() {
    let text = "repo_locks: {mode: disabled}\nsilence_pr_comments: [plan]\ndelete_source_branch_on_merge: true\n\
                projects: [dir: a, {dir: b, policy_check: false}]";
    let view = |p: &Project| {
        (
            p.locking,
            p.silence_plan_comments,
            p.delete_source_branch_on_merge,
            p.policy_check,
        )
    };
    let servers = (Locking::OnPlan, false, false, PolicyMode::Conftest);
    assert_eq!(view(&catalog(&rules(""), text).configured()[1]), servers);
    let keys = "allowed_overrides: [repo_locks, silence_pr_comments, delete_source_branch_on_merge, policy_check]";
    let allowed = catalog(&rules(keys), text);
    assert_eq!(
        view(&allowed.configured()[1]),
        (Locking::Disabled, true, true, PolicyMode::Off)
    );
    assert_eq!(
        view(&allowed.unlisted(dir("c"), Workspace::default())),
        servers
    );
}

#[test]
fn the_order_of_overrides_decides_between_the_two_lock_keys() {
    let mode = |order| {
        project(
            &rules(&format!("allowed_overrides: [{order}]")),
            "repo_locking: false, repo_locks: {mode: on_apply}",
        )
        .locking
    };
    assert_eq!(
        [
            mode("repo_locking, repo_locks"),
            mode("repo_locks, repo_locking")
        ],
        [Locking::OnApply, Locking::Disabled]
    );
}

#[test]
fn policies_need_the_flag() {
    let config = server("repos: [{id: /.*/, policy_check: true}]");
    assert_eq!(
        project(&config.rules(&repo(), false), "").policy_check,
        PolicyMode::Off
    );
    assert_eq!(
        project(&rules("policy_check: false"), "").policy_check,
        PolicyMode::Off
    );
}

#[test]
fn workflows_are_defined_and_allowed() {
    let open = rules(
        "allowed_overrides: [workflow], allow_custom_workflows: true, allowed_workflows: [two]",
    );
    let own = catalog(
        &open,
        "workflows: {one: {}}\nprojects: [{dir: a, workflow: one}]",
    );
    assert_eq!(own.configured()[0].workflow, Some(Workflow::default()));
    let after_own =
        "workflows: {mine: {}}\nprojects: [{dir: a, workflow: mine}, {dir: b, workflow: one}]";
    assert!(refusal(&open, after_own).contains("\"one\" is not allowed"));
    assert!(refusal(&open, "projects: [{dir: a, workflow: tow}]").contains("did you mean `two`?"));
    assert!(refusal(&rules(""), "workflows: {mine: {}}").contains("allow_custom_workflows"));
    assert_eq!(
        project(&RepoRules::permissive(), "workflow: theirs").workflow,
        None
    );
}

#[test]
fn globs_and_branches_decide_which_projects_exist() {
    let text = "projects: [{dir: env/*, name: x}, {dir: a, name: x, branch: /main/}, {dir: a, name: x, branch: /dev/}]";
    let ids: Vec<_> = catalog(&rules(""), text)
        .configured()
        .iter()
        .map(|project| project.id.to_string())
        .collect();
    assert_eq!(ids, ["env/dev/default", "env/prod/default", "x"]);
    assert!(
        refusal(
            &rules(""),
            "projects: [{dir: a, name: x}, {dir: b, name: x}]"
        )
        .contains("the name `x`")
    );
    assert!(
        refusal(&rules(""), "projects: [dir: env/dev, dir: env/*]").contains("give each a `name`")
    );
}

#[test]
fn discovery_follows_the_server_then_the_file_then_the_flag() {
    let listed = "projects: [dir: a]\nautodiscover: {mode: enabled, ignore_paths: [old/**]}";
    let own = catalog(&rules(""), listed);
    assert!(own.discovers() && own.ignores(&dir("old")) && own.has_file());
    let overruled = catalog(&rules("autodiscover: {ignore_paths: [x]}"), listed);
    assert!(
        !overruled.discovers() && overruled.ignores(&dir("x")) && !overruled.ignores(&dir("old"))
    );
    assert!(catalog(&rules(""), "projects: [{dir: a, branch: /dev/}]").discovers());
    let bare = Catalog::new(&rules(""), None, "main", DiscoveryMode::Disabled, &[]).unwrap();
    assert!(!bare.discovers() && !bare.has_file());
}
