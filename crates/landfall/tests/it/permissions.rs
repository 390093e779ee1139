//! `landfall check` names the permission that is missing.

use landfall_testbed::{
    Gitea, StandIn,
    hub::{APP_ID, BASE_PATH, BOT, Grant, TOKEN},
};
use reqwest::Method;
use serde_json::json;

use crate::{check::command, harness::*};

const EVERYTHING: &str = "--automerge --gh-allow-mergeable-bypass-apply --discard-approval-on-plan";

/// All that was printed, and the error lines of it. `variables` stand in the place of GitHub's account.
fn check(world: &Scene, variables: &[(&str, &str)], flags: &str) -> Result<(String, Vec<String>)> {
    let mut command = command(world);
    command
        .env_remove("ATLANTIS_GH_USER")
        .env_remove("ATLANTIS_GH_TOKEN");
    command.envs(
        variables
            .iter()
            .map(|(name, value)| (format!("ATLANTIS_{name}"), value)),
    );
    let output = command
        .arg("check")
        .args(flags.split_whitespace())
        .output()?;
    let text = String::from_utf8(output.stdout)?;
    let errors: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("error"))
        .map(str::to_owned)
        .collect();
    assert_eq!(output.status.success(), errors.is_empty(), "{text}");
    Ok((text, errors))
}

#[track_caller]
fn assert_misses((text, errors): (String, Vec<String>), names: &[&str]) {
    let are_named = errors
        .iter()
        .zip(names)
        .all(|(error, name)| error.contains(name));
    assert!(
        errors.len() == names.len() && are_named && text.contains("permitted for"),
        "{text}"
    );
}

#[test]
fn a_token_of_github() -> Result<()> {
    let world = Scene::new()?;
    let all = &format!("{EVERYTHING} --gh-team-allowlist=ops:apply");
    for (token, lacks, flags, names) in [
        ("ghp_1", "", &**all, &[][..]),
        ("ghp_1", "members", all, &["`read:org`"]),
        ("ghp_1", "statuses", "", &["`repo`"]),
        (
            "github_pat_1",
            "statuses:write",
            all,
            &["Commit statuses: write"],
        ),
        ("github_pat_1", "statuses:write", "--shadow", &[]),
        (
            "github_pat_1",
            "pull_requests:write",
            "--repo=localhost/acme/infra",
            &["Pull requests: write"],
        ),
        ("github_pat_1", "contents", "", &["Contents: read"]),
        ("github_pat_1", "contents:write", "", &[]),
        (
            "github_pat_1",
            "contents:write",
            all,
            &["automerge: the permission `Contents: write`"],
        ),
        ("github_pat_1", "actions", all, &["Actions: read"]),
    ] {
        world
            .hub
            .state()
            .tokens
            .insert(token.into(), Grant::personal(&[lacks]));
        let (text, errors) = check(&world, &[("GH_USER", BOT), ("GH_TOKEN", token)], flags)?;
        assert_eq!(
            text.contains("`Checks: read`"),
            token != "ghp_1" && flags == all,
            "{text}"
        );
        assert_misses((text, errors), names);
    }
    let state = world.hub.state();
    let mut writes = state
        .calls
        .iter()
        .filter(|call| call.method != "GET" && call.path != "/graphql");
    assert!(writes.all(|call| call.answer.status >= 400));
    Ok(())
}

#[test]
fn an_app_of_github() -> Result<()> {
    let world = Scene::new()?;
    let key = world
        .hub
        .state()
        .install_app(&["other", "acme"])?
        .pem
        .clone();
    let app = [
        ("GH_APP_ID", &*APP_ID.to_string()),
        ("GH_APP_KEY", &key),
        ("WRITE_GIT_CREDS", "true"),
    ];
    let all = &format!("{EVERYTHING} --gh-team-allowlist=ops:apply");
    assert_misses(check(&world, &app, all)?, &[]);
    world.hub.state().app.as_mut().unwrap().lacks = vec!["checks", "members"];
    assert_misses(
        check(&world, &app, all)?,
        &["Checks: read", "Members: read"],
    );
    Ok(())
}

#[test]
fn a_token_of_gitlab() -> Result<()> {
    let world = Scene::new()?;
    StandIn::gitlab(&world)?;
    let host = format!("{}/{BASE_PATH}", world.hub.hostname);
    let account = [
        ("GITLAB_HOSTNAME", &*host),
        ("GITLAB_USER", BOT),
        ("GITLAB_TOKEN", TOKEN),
        ("GITLAB_WEBHOOK_SECRET", "hook"),
    ];
    let run = |flags: &str| {
        check(
            &world,
            &account,
            &format!("--repo=localhost/acme/platform/infra {flags}"),
        )
    };
    let sound = check(&world, &account, EVERYTHING)?;
    assert_says(&sound.0, ["Maintainer role"]);
    assert_misses(sound, &[]);
    assert_misses(
        run("--gitlab-group-allowlist=acme/ops:plan,acme/hidden:apply")?,
        &["`acme/hidden`"],
    );
    world.hub.state().gitlab.as_mut().unwrap().personal_token = true;
    assert_misses(run(EVERYTHING)?, &["project or group access token"]);
    world.hub.state().permissions.insert(BOT.into(), "read");
    assert_misses(run("")?, &["Developer role"]);
    world
        .hub
        .state()
        .tokens
        .insert(TOKEN.into(), Grant::personal(&["api"]));
    assert_misses(run("")?, &["`api`", "`api`"]);
    Ok(())
}

#[test]
fn a_token_of_gitea() -> Result<()> {
    let world = Scene::new()?;
    let gitea = Gitea::start(&world)?;
    let run = |scopes: &str| {
        let body = json!({"name": scopes, "scopes": scopes.split(' ').chain(["read:user"]).collect::<Vec<_>>()});
        let token = gitea.call(BOT, Method::POST, &format!("users/{BOT}/tokens"), body)?;
        let account = [
            ("GITEA_BASE_URL", &*gitea.url),
            ("GITEA_USER", BOT),
            ("GITEA_TOKEN", token["sha1"].as_str().unwrap()),
            ("GITEA_WEBHOOK_SECRET", "hook"),
            ("REPO_ALLOWLIST", "127.0.0.1/acme/*"),
        ];
        check(
            &world,
            &account,
            &format!("{EVERYTHING} --gh-team-allowlist=ops:apply"),
        )
    };
    assert_misses(run("write:repository write:issue read:organization")?, &[]);
    assert_misses(
        run("write:repository read:issue")?,
        &["write:issue", "read:organization"],
    );
    gitea.membership(Method::DELETE, "Owners", BOT)?;
    assert_misses(
        run("read:repository write:issue read:organization")?,
        &["write:repository", "administrator", "write:repository"],
    );
    Ok(())
}
