use std::time::Duration;

use clap::Parser;
use landfall_core::{
    comment::CommandName,
    settings::{CheckoutStrategy, Sandbox, TerraformSettings},
    version::{Distribution, Version},
};

use super::*;

#[derive(Debug, Parser)]
struct Cli {
    #[command(flatten)]
    args: ServerArgs,
}

const KEY: &str = "0123456789abcdef0123456789abcdef";
const TOKEN: &str = "ghp_a-token-of-some-length";

/// `line` is split at spaces. The variables that every server needs are set unless `variables` empties them.
fn try_load(line: &str, variables: &[(&str, &str)]) -> anyhow::Result<Loaded> {
    let needed = [
        ("HOME", "/home/ops"),
        ("ATLANTIS_GH_USER", "@bot"),
        ("ATLANTIS_GH_TOKEN", TOKEN),
        ("ATLANTIS_GH_WEBHOOK_SECRET", "hook"),
        ("ATLANTIS_REPO_ALLOWLIST", "github.com/acme/*"),
    ];
    let environment = needed
        .iter()
        .chain(variables)
        .map(|(name, value)| (name.to_string(), value.to_string()));
    load_in(
        Cli::try_parse_from(["server"].into_iter().chain(line.split_whitespace()))?.args,
        &environment.collect(),
    )
}

fn settings(line: &str) -> Settings {
    try_load(line, &[]).unwrap().settings
}

fn with_file(
    name: &str,
    text: &str,
    line: &str,
    variables: &[(&str, &str)],
) -> anyhow::Result<Loaded> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), text).unwrap();
    try_load(
        &format!("--config {} {line}", dir.path().join(name).display()),
        variables,
    )
}

#[test]
fn the_defaults_are_the_safe_ones() {
    let Loaded {
        settings, notes, ..
    } = try_load("", &[]).unwrap();
    assert_eq!(notes, [""; 0]);
    assert_eq!(
        (settings.pulls.checkout_strategy, settings.runs.sandbox),
        (CheckoutStrategy::Merge, Sandbox::On)
    );
    assert_eq!(
        (
            settings.pulls.parallel_plan,
            settings.pulls.autoplan_modules
        ),
        (None, None)
    );
    assert_eq!(
        (
            settings.comments.max_comments_per_command,
            settings.runs.disk_budget
        ),
        (3, 20_000_000_000)
    );
    assert_eq!(settings.var_file_dirs(), [Path::new("/home/ops/.atlantis")]);
    assert!(settings.terraform.tf_download && settings.server.atlantis_url.ends_with(":4141"));
    assert_eq!(settings.grammar().bot_users, ["bot"]);
    assert!(!settings.grammar().allowed.contains(&CommandName::Import));
}

#[test]
fn a_flag_outranks_a_variable_which_outranks_the_file() {
    let file = "executable-name: file\nvcs-status-name: file\nemoji-reaction: eyes\nport: 80";
    let variables = [
        ("ATLANTIS_EXECUTABLE_NAME", "env"),
        ("ATLANTIS_VCS_STATUS_NAME", "env"),
        ("ATLANTIS_EMOJI_REACTION", ""),
        ("ATLANTIS_PORT", "tcp://10.0.0.1:4141"),
        ("ATLANTIS_REDIS_PORT", "tcp://10.0.0.1:6379"),
    ];
    let Settings {
        comments,
        pulls,
        server,
        ..
    } = with_file("c.yaml", file, "--vcs-status-name flag", &variables)
        .unwrap()
        .settings;
    assert_eq!(
        [
            comments.vcs_status_name,
            comments.executable_name,
            pulls.emoji_reaction.unwrap()
        ],
        ["flag", "env", "eyes"]
    );
    assert_eq!(server.port, 80);
}

#[test]
fn flags_are_written_as_for_atlantis() {
    let Settings {
        pulls,
        terraform,
        server,
        comments,
        runs,
        ..
    } = settings(
        "--automerge --allow-draft-prs true --tf-download=false --parallel-plan=0 --port=1 --port=0 --allow-commands= \
         --max-comments-per-command 0 --blocked-extra-args -target --atlantis-url=https://a.example/x/ --log-level=WARN \
         --tf-distribution=opentofu --step-timeout=1h30m --disk-budget=1.5GiB --sandbox-allow-read=~/a,/b/ \
         --sandbox-allow-read=/c --checkout-depth -1",
    );
    assert!(
        pulls.automerge
            && pulls.allow_draft_prs
            && !terraform.tf_download
            && pulls.parallel_plan == Some(false)
    );
    assert_eq!(
        (
            server.port,
            comments.max_comments_per_command,
            pulls.allow_commands.len()
        ),
        (4141, 0, 6)
    );
    assert_eq!(
        (pulls.blocked_extra_args, &*server.atlantis_url),
        (vec!["-target".to_owned()], "https://a.example/x")
    );
    assert_eq!(terraform.default_tf_distribution, Distribution::OpenTofu);
    assert_eq!(
        (runs.step_timeout, runs.disk_budget),
        (Some(Duration::from_secs(5400)), 3 << 29)
    );
    assert_eq!(
        runs.sandbox_allow_read,
        ["/home/ops/a", "/b", "/c"].map(Path::new)
    );
    assert_eq!(
        settings("--allow-commands=plan,all").pulls.allow_commands,
        CommandName::ALL
    );
}

#[test]
fn every_flag_reads_the_same_from_all_three_places() {
    let sample = |flag: &args::Flag| match (flag.name.as_str(), flag.value.as_str()) {
        ("allow-commands", _) => "plan",
        ("gh-team-allowlist" | "gitlab-group-allowlist", _) => "ops:plan",
        ("automerge-method", _) => "squash",
        ("default-tf-distribution" | "tf-distribution", _) => "opentofu",
        ("oidc-groups" | "oidc-roles" | "oidc-domains", _) => "ops=read",
        ("sandbox", _) => "off",
        ("language", _) => "es",
        (_, "BOOL") if flag.default.as_deref() == Some("true") => "false",
        (_, "BOOL") => "true",
        (_, "N") => "7",
        (_, "TIME") => "7m",
        (_, "SIZE") => "7GB",
        (_, "URL") => "https://x.example",
        (_, "VERSION") => "1.10",
        (_, "JSON") => r#"'{"a":"b"}'"#,
        _ => "x",
    };
    let parse = |add: &dyn Fn(&mut Given)| {
        let mut given = Given::default();
        add(&mut given);
        format!("{:?}", given.parse(&mut vec![]).unwrap())
    };
    let dir = tempfile::tempdir().unwrap();
    let untouched = parse(&|_| {});
    for flag in flags() {
        let other_choice = flag
            .value
            .split(", ")
            .find(|choice| flag.value.contains(',') && flag.default.as_deref() != Some(choice));
        let name = &flag.name;
        let written = other_choice.unwrap_or(sample(flag));
        let value = written.trim_matches('\'');
        fs::write(dir.path().join("c.yaml"), format!("{name}: {written}")).unwrap();
        let by_flag = parse(&|given| {
            given
                .add_flags(Cli::parse_from(["server", &format!("--{name}={value}")]).args)
                .unwrap()
        });
        let by_variable = parse(&|given| {
            given.add_variables(
                &[(variable_name(name), value.to_owned())].into(),
                &mut vec![],
            )
        });
        let by_key = parse(&|given| {
            given.add_file(
                file::read(&dir.path().join("c.yaml")).unwrap().values,
                &mut vec![],
            )
        });
        assert!(
            by_flag != untouched && by_flag == by_variable && by_flag == by_key,
            "{name}"
        );
    }
}

#[test]
fn the_config_file_reads_the_same_in_each_format_however_it_was_saved() {
    let yaml = "# Ours\ndefault-tf-version: 1.10\nAutomerge: yes\nsandbox: off\nport: 8080\ngh-org:\nallow-bots: []\n\
                allow-commands: [plan, apply]\nwebhooks:\n- &hook {event: apply, kind: http, url: 'http://h/', branch-regex: ^main}\n- *hook\n";
    let hook = r#"{"event": "apply", "kind": "http", "url": "http://h/", "branch-regex": "^main"}"#;
    let json = format!(
        "{{\n\t\"default-tf-version\": 1.10, \"automerge\": true, \"sandbox\": \"off\", \"port\": 8080,\n\
         \t\"allow-commands\": \"plan, apply\", \"webhooks\": [{hook}, {hook}]\n}}\n"
    );
    let table =
        "[[webhooks]]\nevent = 'apply'\nkind = 'http'\nurl = 'http://h/'\nbranch-regex = '^main'\n";
    let toml = format!(
        "default-tf-version = 1.10\nautomerge = true\nsandbox = 'off'\nport = 8_080\nallow-commands = 'plan,apply'\n{table}{table}"
    );
    for (name, text) in [("c.yml", yaml), ("c.json", &json), ("c.TOML", &toml)] {
        for text in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            let Loaded {
                settings,
                notes,
                secret_files,
                ..
            } = with_file(name, &text, "", &[]).unwrap();
            assert_eq!(
                settings.terraform.default_tf_version,
                Some(Version::new(1, 10, 0)),
                "{name}"
            );
            assert!(
                settings.pulls.automerge
                    && settings.runs.sandbox == Sandbox::Off
                    && settings.server.port == 8080
            );
            assert_eq!(
                settings.pulls.allow_commands,
                [CommandName::Plan, CommandName::Apply]
            );
            let webhook = &settings.notifications.webhooks[1];
            assert!(
                webhook.matches(&Default::default(), "main")
                    && !webhook.matches(&Default::default(), "dev")
            );
            assert!(notes.is_empty() && secret_files[0].ends_with(name));
        }
    }
}

#[test]
fn mistakes_in_the_file_have_a_line_and_show_no_secret() {
    for (name, text, expected) in [
        (
            "c.yaml",
            "port: 1\ncheckout-strategy: rebase",
            "c.yaml:2: `checkout-strategy` cannot be \"rebase\": expected one of: merge, branch",
        ),
        ("c.yaml", "gh-token: hunter2: x", "c.yaml:1:"),
        (
            "c.yaml",
            "webhook-http-headers: hunter2",
            "`webhook-http-headers` is invalid",
        ),
        (
            "c.yaml",
            "webhooks: [{event: apply, kind: http, url: hunter2}]",
            "needs an http:// or https:// `url`",
        ),
        (
            "c.yaml",
            "webhooks: [{event: apply, kind: slack, channel: a}]",
            "needs --slack-token",
        ),
        (
            "c.yaml",
            "webhooks: [{event: aply, kind: slack, channel: a}]",
            "did you mean `apply`?",
        ),
        ("c.toml", "port = 1\ngh-token = hunter2", "c.toml:2:"),
    ] {
        let error = format!("{:#}", with_file(name, text, "", &[]).unwrap_err());
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn start_up_refuses_what_cannot_work() {
    for (line, expected) in [
        ("--gh-webhook-secret=", "--gh-webhook-secret must be set"),
        ("--gh-user=", "credentials are missing"),
        ("--gh-token-file=/t", "exactly one of --gh-token"),
        ("--gh-user= --gh-app-id=1", "exactly one of --gh-app-key"),
        ("--gh-hostname=https://git.example", "no https://"),
        (
            "--gh-user= --bitbucket-user=x",
            "Bitbucket is not supported yet",
        ),
        (
            "--gitlab-user=x --gitlab-webhook-secret=s",
            "--gitlab-user and --gitlab-token must be set together",
        ),
        (
            "--gitea-token=t",
            "--gitea-user and --gitea-token must be set together",
        ),
        (
            "--gitlab-user=x --gitlab-token=t",
            "--gitlab-webhook-secret must be set",
        ),
        (
            "--gitea-user=x --gitea-token=t",
            "--gitea-webhook-secret must be set",
        ),
        ("--gitea-base-url=git.example", "http://"),
        ("--gitlab-hostname=ssh://git.example", "http://"),
        ("--gitlab-group-allowlist=acme/ops", "team:command"),
        ("--repo-allowlist=", "--repo-allowlist must name"),
        ("--repo-allowlist=https://github.com/*", "no scheme"),
        ("--gh-team-allowlist=ops", "team:command"),
        ("--allow-commands=plan,aply", "did you mean `apply`?"),
        ("--autoplan-file-list=[", "not a valid pattern"),
        ("--ssl-key-file=k --tfe-hostname=x", "2 problems"),
        ("--repo-config=a --repo-config-json={}", "cannot both"),
        ("--web-basic-auth --web-password=atlantis", "stock"),
        ("--oidc-roles=ops=read", "must be set together"),
        (
            "--oidc-issuer=https://a.example --oidc-client-id=x --oidc-domains=@a.example=read",
            "whole domains",
        ),
        ("--locking-db-type=redis", "--database-url"),
        ("--redis-host=r", "--database-url"),
        ("--database-url=postgres://db", "needs --encryption-key"),
        ("--database-url=mysql://db", "postgres://"),
        ("--encryption-key=short", "32 characters"),
        ("--language=fr", "en or es"),
        ("--port=70000", "--port cannot be \"70000\""),
        ("--lease=15", "such as 90s"),
        (
            "--automerge=maybe",
            "--automerge cannot be \"maybe\": expected true or false",
        ),
        ("--automerge false", "--name=false"),
        ("--atlantis-url=a.example", "http://"),
        ("--repo-alowlist=x", "'--repo-allowlist'"),
    ] {
        let error = format!("{:#}", try_load(line, &[]).unwrap_err());
        assert!(error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn what_has_no_effect_gets_one_line_each() {
    let line = format!(
        "--database-url=postgres://db --encryption-key={KEY} --redis-host=r --skip-clone-no-changes \
         --enable-profiling-api=0 --gitlab-hostname=gitlab.com --language=ES-mx --repo-allowlist=git.test:3000/acme/*"
    );
    let variables = [
        ("ATLANTIS_AUTOMERG", "true"),
        ("ATLANTIS_SERVICE_HOST", "10.0.0.1"),
    ];
    let notes = with_file("c.yaml", "gh_org: x", &line, &variables)
        .unwrap()
        .notes;
    let expected = [
        "did you mean ATLANTIS_AUTOMERGE?",
        "c.yaml:1: the unknown key `gh_org` is ignored; did you mean `gh-org`?",
        "--redis-host has no effect",
        "--skip-clone-no-changes has no effect",
        "leave out the port",
    ];
    assert!(
        notes.len() == expected.len()
            && notes
                .iter()
                .zip(expected)
                .all(|(note, part)| note.contains(part)),
        "{notes:#?}"
    );
}

#[test]
fn a_webhooks_key_without_effect_gets_a_line() {
    let text = "webhooks:\n\
        - {event: apply, kind: http, url: 'http://h/', branch-regex: main}\n\
        - {event: drift, kind: http, url: 'http://h/', branch-regex: main, channel: ops}\n\
        - {event: apply, kind: http, url: 'http://h/', workspace_regex: [prod]}\n";
    assert_eq!(
        with_file("c.yaml", text, "", &[]).unwrap().notes,
        [
            "entry 2 of `webhooks`: `channel` has no effect with `kind: http`",
            "entry 2 of `webhooks`: `branch-regex` has no effect with `event: drift`",
            "entry 3 of `webhooks`: the unknown key `workspace_regex` is ignored; did you mean `workspace-regex`?",
        ]
    );
}

#[test]
fn secrets_are_known_by_value_and_by_variable() {
    let line = format!(
        "--database-url=postgres://u:pw@db --encryption-key={KEY}1,{KEY}2 --encryption-key={KEY}3 --web-password=atlantis"
    );
    let loaded = try_load(&line, &[("GITHUB_TOKEN", TOKEN), ("AWS_PROFILE", "hook")]).unwrap();
    let secrets = loaded.settings.secrets();
    let is_secret = |text: &str| secrets.iter().any(|secret| secret.expose() == text);
    assert!(
        is_secret(TOKEN)
            && is_secret("pw")
            && is_secret(&format!("{KEY}3"))
            && !is_secret("atlantis")
    );
    assert_eq!(
        loaded.settings.store.encryption_key[0].expose(),
        format!("{KEY}1")
    );
    let is_withheld = |name: &str| loaded.secret_env_names.iter().any(|own| own == name);
    assert!(
        [
            "GITHUB_TOKEN",
            "ATLANTIS_GH_TOKEN",
            "ATLANTIS_ENCRYPTION_KEY",
            "ATLANTIS_REDIS_PASSWORD"
        ]
        .into_iter()
        .all(is_withheld)
    );
    assert!(!is_withheld("AWS_PROFILE") && !format!("{loaded:?}").contains(TOKEN));
}

#[test]
fn help_is_shown_whatever_the_values() {
    let junk = flags().map(|flag| format!("--{}=junk", flag.name));
    let error = Cli::try_parse_from(
        ["server".to_owned()]
            .into_iter()
            .chain(junk)
            .chain(["--help".to_owned()]),
    )
    .unwrap_err();
    assert_eq!(error.kind(), clap::error::ErrorKind::DisplayHelp);
}

#[test]
fn the_version_flags_stand_alone() {
    #[derive(Parser)]
    struct Inspect {
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        terraform: TerraformSettings,
    }
    let inspect = Inspect::parse_from(["inspect", "--json", "--tf-download=false"]);
    assert!(
        inspect.json && !inspect.terraform.tf_download && TerraformSettings::default().tf_download
    );
}

/// The text of the tests under `dir`, apart from those that only read the settings.
fn tests_under(dir: &Path, text: &mut String) {
    for path in fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = path
            .strip_prefix(env!("CARGO_MANIFEST_DIR"))
            .unwrap()
            .to_string_lossy();
        if path.is_dir() && !path.ends_with("settings") {
            tests_under(&path, text);
        } else if name.contains("tests") && name.ends_with(".rs") {
            *text += &fs::read_to_string(&path)
                .unwrap()
                .replace('_', "-")
                .replace(r"\n", " ");
        }
    }
}

#[test]
fn every_flag_with_an_effect_is_named_by_a_test_beyond_these() {
    let mut text = String::new();
    tests_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), &mut text);
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
    let words: std::collections::HashSet<_> = words
        .map(|word| {
            word.trim_start_matches('-')
                .trim_start_matches("ATLANTIS-")
                .to_lowercase()
        })
        .collect();
    let is_inert = |flag: &args::Flag| {
        ["Has no effect", "Refused", "The older name"]
            .iter()
            .any(|start| flag.help.starts_with(start))
    };
    let untested: Vec<_> = flags()
        .filter(|flag| !is_inert(flag) && !words.contains(&flag.name))
        .map(|flag| &flag.name)
        .collect();
    assert!(
        untested.is_empty(),
        "no test shows the effect of {untested:?}"
    );
}
