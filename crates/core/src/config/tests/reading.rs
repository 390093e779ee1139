use super::*;
use crate::{
    version::{Distribution, Version},
    workflow::{BuiltIn, OutputFilter, Script, Step, Workflow},
};

const PROJECTS: &str = "\
# The estate
version: 3
automerge: yes
parallel_plan: off
parallel_apply: On
abort_on_execution_order_fail: true
allowed_regexp_prefixes: [dev-]
emoji_reaction: eyes
workflows:
projects:
- &base
  name: 2024
  dir: ./a/
  workspace: ''
  terraform_version: 1.10
  terraform_distribution: opentofu
  execution_order_group: -1
  depends_on: []
  autoplan: {enabled: no, when_modified: ['*.tf']}
- <<: *base
  name: b
  workspace: on
  depends_on: [2024]
  autoplan:
";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let read = |text: &str| try_catalog(&rules(""), text).unwrap();
    let clean = read(PROJECTS);
    let [a, b] = clean.configured() else { panic!() };
    assert_eq!(
        (a.id.lock_id(&repo().name), a.autoplan),
        ("acme/infra/a/default/2024".to_owned(), false)
    );
    assert_eq!(
        (b.id.workspace.as_str(), b.autoplan, &b.when_modified),
        ("on", true, &None)
    );
    assert_eq!(
        (&b.terraform_version, b.distribution),
        (&Some(Version::new(1, 10, 0)), Some(Distribution::OpenTofu))
    );
    assert_eq!(
        (b.execution_order_group, &b.depends_on[..]),
        (-1, &["2024".to_owned()][..])
    );
    assert_eq!(a.when_modified, Some(vec!["*.tf".to_owned()]));
    assert_eq!(clean.allowed_regexp_prefixes(), ["dev-"]);
    assert_eq!(
        clean.options,
        RepoOptions {
            automerge: Some(true),
            parallel_plan: Some(false),
            parallel_apply: Some(true),
            abort_on_execution_order_fail: true
        }
    );
    for saved in [
        PROJECTS.replace('\n', "\r\n"),
        format!("\u{feff}{PROJECTS}"),
        format!("---\n{PROJECTS}\n\n...\n"),
        format!("{PROJECTS}---\n"),
    ] {
        assert_eq!(read(&saved).configured(), clean.configured());
    }
}

#[test]
fn a_mistake_is_shown_in_place() {
    assert_eq!(
        refusal(&rules(""), "projects:\r\n- dir: a\r\n  workspce: x\r\n"),
        "atlantis.yaml:4:3: unknown key `workspce`; did you mean `workspace`?\n  4 |   workspce: x\n    |   ^"
    );
}

#[test]
fn each_mistake_in_a_project_has_its_cause_and_line() {
    for (line, cause) in [
        ("dir: b", "duplicate"),
        ("name: a b", "not a valid project name"),
        ("workspace: ../x", "not a valid workspace"),
        ("branch: main", "between slashes"),
        ("branch: /(/", "unclosed group"),
        ("terraform_version: ~> 1.5", "~> 1.5"),
        (
            "terraform_distribution: opentof",
            "did you mean `opentofu`?",
        ),
        ("apply_requirements: [aproved]", "did you mean `approved`?"),
        ("apply_requirements: approved", "expected a list"),
        ("autoplan: true", "expected keys and values"),
        ("autoplan: {enabled: maybe}", "expected true or false"),
        ("autoplan: {when_modified: ['[']}", "not a valid pattern"),
        ("execution_order_group: first", "expected a whole number"),
        ("repo_locks: {mode: on_aply}", "did you mean `on_apply`?"),
        ("name: [a]", "expected a single value"),
    ] {
        let error = refusal(
            &RepoRules::permissive(),
            &format!("projects:\n- dir: a\n  {line}\n  depends_on: []\n"),
        );
        assert!(
            error.starts_with("atlantis.yaml:4:") && error.contains(cause),
            "{line}: {error}"
        );
    }
    for (text, cause) in [
        ("", "the file is empty"),
        ("projects: []", "the key `version` is missing"),
        ("version:\u{a0}3", "no-break space"),
        ("version: '3'", "without quotes"),
        ("version: 3\nprojects:\n- dir:", "a value is missing"),
        ("version: 4", "1:10: `version` must be 3 or 2"),
        (
            "version: 3\nprojects:\n- name: a",
            "the key `dir` is missing",
        ),
        (
            "version: 3\nprojects:\n- dir: a/../b",
            "3:8: \"a/../b\" cannot contain `..`",
        ),
        ("version: 3\nprojects: [", "atlantis.yaml:2:"),
    ] {
        let error = try_catalog(&rules(""), text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn size_is_bounded_and_monorepos_fit() {
    let merges: String = (0..1000)
        .map(|index| format!("- {{<<: *base, dir: p{index}}}\n"))
        .collect();
    assert_eq!(
        catalog(
            &rules(""),
            &format!("projects:\n- &base {{dir: a, branch: /main/}}\n{merges}")
        )
        .configured()
        .len(),
        1001
    );
    assert!(refusal(&rules(""), &"#".repeat(yaml::MAX_FILE_BYTES)).contains("larger than 16 MiB"));
    assert!(refusal(&rules(""), &format!("policies: {}", "[".repeat(100_000))).len() < 1000);
}

fn steps(list: &str) -> Result<Workflow, ConfigError> {
    let config = ServerConfig::parse(
        &format!("workflows:\n  default:\n    plan:\n      steps: {list}"),
        "repos.yaml",
    )?;
    Ok(config.rules(&repo(), false).defaults().workflow.unwrap())
}

#[test]
fn every_form_of_step() {
    let workflow = steps(
        "
      - init:
      - plan: {extra_args: [-parallelism, 010]}
      - show
      - run: true
      - run: {command: x, shell: bash, shellArgs: -e -c, output: hide}
      - run: {command: x, shell: bash, shellArgs: [-e, -c], output: [show, strip_refreshing, filter_regex: '(a)b']}
      - env: {name: A, value: 1.10}
      - env: {name: B, command: x}
      - multienv: x
      - multienv: {command: x, output: show}",
    );
    let built_in = |kind, args: &[&str]| Step::BuiltIn {
        kind,
        extra_args: args.iter().map(|arg| arg.to_string()).collect(),
    };
    let bash = Script {
        shell: "bash".into(),
        shell_args: vec!["-e".into(), "-c".into()],
        ..Script::sh("x")
    };
    let plan = vec![
        built_in(BuiltIn::Init, &[]),
        built_in(BuiltIn::Plan, &["-parallelism", "010"]),
        built_in(BuiltIn::Show, &[]),
        Step::Run {
            script: Script::sh("true"),
            output: vec![],
        },
        Step::Run {
            script: bash.clone(),
            output: vec![OutputFilter::Hide],
        },
        Step::Run {
            script: bash,
            output: vec![
                OutputFilter::StripRefreshing,
                OutputFilter::Redact("(a)b".into()),
            ],
        },
        Step::SetEnv {
            name: "A".into(),
            value: "1.10".into(),
        },
        Step::EnvFrom {
            name: "B".into(),
            script: Script::sh("x"),
        },
        Step::MultiEnv {
            script: Script::sh("x"),
            show_names: false,
        },
        Step::MultiEnv {
            script: Script::sh("x"),
            show_names: true,
        },
    ];
    assert_eq!(
        workflow.unwrap(),
        Workflow {
            plan,
            ..Workflow::default()
        }
    );
    assert_eq!(steps("").unwrap(), Workflow::default());
    assert_eq!(steps("[]").unwrap().plan, []);
}

#[test]
fn each_mistake_in_a_step_has_its_cause_and_line() {
    for (step, cause) in [
        ("int", "did you mean `init`?"),
        ("rn: x", "did you mean `run`?"),
        ("{run: x, init: {}}", "one key"),
        ("run:", "empty"),
        ("run: {output: hide}", "`command` is missing"),
        (
            "run: {command: x, output: [filter_regex: (]}",
            "not a valid regular expression",
        ),
        (
            "run: {command: x, output: {filter_regex: a}}",
            "expected a sequence",
        ),
        ("run: {command: x, output: hid}", "did you mean `hide`?"),
        ("plan: {extra_arg: []}", "did you mean `extra_args`?"),
        ("env: {name: A, value: x, command: y}", "not both"),
        ("env: {name: A, value: x, shell: bash}", "needs a `command`"),
    ] {
        let error = steps(&format!("\n      - init\n      - {step}\n      - plan"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("repos.yaml:6:") && error.contains(cause),
            "{step}: {error}"
        );
    }
}

#[test]
fn version_2_commands_lose_their_quotes() {
    let text = "version: 2\nprojects: [{dir: a, workflow: w}]\nworkflows: {w: {plan: {steps: [run: echo 'a'  b]}}}";
    let catalog = try_catalog(&RepoRules::permissive(), text).unwrap();
    let plan = &catalog.configured()[0].workflow.as_ref().unwrap().plan;
    assert_eq!(
        *plan,
        [Step::Run {
            script: Script::sh("echo a b"),
            output: vec![]
        }]
    );
}

#[test]
fn policy_sets_inherit_from_their_block() {
    let config = server(
        "
policies:
  conftest_version: v0.50
  owners: {users: [root]}
  approve_count: 2
  sticky_policy_approvals: true
  policy_sets:
  - {name: a, path: /a, source: local, owners: {users: [x], teams: [t]}, prevent_self_approve: true}
  - {name: b, path: /b, source: local, approve_count: 3, sticky_policy_approvals: false, policy_item_regex: .+}
  - {name: c, path: /c, source: github}",
    );
    let [a, b] = &config.policies.sets[..] else {
        panic!()
    };
    assert_eq!(
        (a.owner_users.join(","), a.owner_teams.join(",")),
        ("root,x".into(), "t".into())
    );
    assert_eq!(
        (
            a.approve_count,
            a.sticky_approvals,
            a.prevent_self_approve,
            &*a.item_regex
        ),
        (2, true, true, "(?s).+")
    );
    assert_eq!(
        (
            b.approve_count,
            b.sticky_approvals,
            b.prevent_self_approve,
            &*b.item_regex
        ),
        (3, false, false, ".+")
    );
    assert_eq!(config.policies.set("Custom").owner_users, ["root"]);
    assert_eq!(
        config.policies.conftest_version,
        Some(Version::new(0, 50, 0))
    );
    assert!(config.notes[0].contains("\"c\" is skipped"));
}

#[test]
fn the_servers_other_blocks() {
    let config = server(
        "team_authz: {command: authz, args: [-v]}\nmetrics: {statsd: {host: h, port: 8125}}\n\
         external_stores: {plan_store: {type: s3, s3: {bucket: b, region: r, force_path_style: yes}}}",
    );
    assert_eq!(
        config.team_authz,
        Some(TeamAuthz {
            command: "authz".into(),
            args: vec!["-v".into()]
        })
    );
    assert!(
        config
            .plan_store
            .is_some_and(|store| store.bucket == "b" && store.force_path_style)
    );
    assert!(
        config
            .metrics
            .and_then(|metrics| metrics.statsd)
            .is_some_and(|statsd| statsd.port == "8125")
    );
}

#[test]
fn mistakes_in_the_servers_file() {
    for (text, cause) in [
        (" \n", "the file is empty"),
        ("repos: [{branch: /a/}]", "`id` is missing"),
        ("repos: [{id: /(/}]", "not a valid regular expression"),
        (
            "repos: [{id: a, workflow: mien}]\nworkflows: {mine: }",
            "did you mean `mine`?",
        ),
        (
            "repos: [{id: a, allowed_workflows: [x]}]",
            "workflow \"x\" is not defined",
        ),
        (
            "repos: [{id: a, allowed_overrides: [automerge]}]",
            "unknown value `automerge`",
        ),
        (
            "repos: [{id: a, repo_config_file: ../x}]",
            "inside the repository",
        ),
        (
            "repos: [{id: a, autodiscover: {ignore_paths: [/a]}}]",
            "no leading `/`",
        ),
        (
            "policies: {policy_sets: [name: a, name: a]}",
            "two policy sets are named",
        ),
    ] {
        let error = ServerConfig::parse(text, "repos.yaml")
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn json_tolerates_unknown_keys_and_other_spellings() {
    let text = r#"{"repos":[{"ID":"/.*/","aply_requirements":[],"autodiscover":{"IgnorePaths":["a"]}}],
        "workflows":{"default":{"x":1,"plan":{"steps":[{"run":"echo \ud83d\ude00"}]}}}}"#;
    let config = ServerConfig::parse_json(text, "json").unwrap();
    assert!(catalog(&config.rules(&repo(), false), "").ignores(&dir("a")) && config.has_scripts());
    assert_eq!(config.notes.len(), 2);
    assert!(config.notes[0].contains("did you mean `apply_requirements`?"));
    assert!(ServerConfig::parse_json("{", "json").is_err());
}

#[test]
fn a_damaged_file_gives_an_error_that_can_be_shown() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..400 {
        let mut chars: Vec<char> = PROJECTS.chars().collect();
        for _ in 0..3 {
            chars[random.usize(..PROJECTS.len())] = random
                .choice("\n\r\t\0 :-[{&*!'\"é|".chars().collect::<Vec<_>>())
                .unwrap();
        }
        if let Err(error) = try_catalog(&rules(""), &String::from_iter(chars)) {
            assert!(error.to_string().starts_with("atlantis.yaml:"));
            refused += 1;
        }
    }
    assert!(refused > 200);
}
