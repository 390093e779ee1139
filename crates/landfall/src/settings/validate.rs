//! What must hold between settings before the server starts.

use anyhow::bail;
use landfall_core::settings::{Destination, GithubSettings, Settings, StoreSettings};

use super::given::Given;

const SHORTEST_ENCRYPTION_KEY: usize = 32;
const OTHER_HOSTS: [(&str, &str); 2] =
    [("azuredevops", "Azure DevOps"), ("bitbucket", "Bitbucket")];
const REACTIONS: [&str; 8] = [
    "+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes",
];

/// Reports every problem at once, since each try may cost a deployment.
pub(super) fn check(
    settings: &Settings,
    given: &Given,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let mut problems = other_hosts(given);
    if problems.is_empty() {
        let rules = hosts(settings)
            .into_iter()
            .chain(store(&settings.store, given))
            .chain(general(settings));
        problems = rules
            .filter(|(broken, _)| *broken)
            .map(|(_, problem)| problem.to_owned())
            .collect();
    }
    match problems.as_slice() {
        [] => {}
        [one] => bail!("{one}"),
        several => bail!(
            "the settings have {} problems:\n- {}",
            several.len(),
            several.join("\n- ")
        ),
    }
    notes.extend(idle_flags(given).chain(doubts(settings)));
    Ok(())
}

/// Whether a rule is broken, and what to say then.
type Rule = (bool, &'static str);

fn other_hosts(given: &Given) -> Vec<String> {
    let refusal = |(prefix, host): (&str, &str)| {
        let credentials = [format!("{prefix}-user"), format!("{prefix}-token")];
        let value = given
            .changed()
            .find(|value| credentials.contains(&value.flag.name))?;
        Some(format!(
            "{} is set, but {host} is not supported yet: this release serves GitHub, GitLab and Gitea",
            value.origin
        ))
    };
    OTHER_HOSTS.into_iter().filter_map(refusal).collect()
}

fn hosts(settings: &Settings) -> Vec<Rule> {
    let Settings { gitlab, gitea, .. } = settings;
    let is_gitlab = gitlab.gitlab_user.is_some();
    let is_gitea = gitea.gitea_user.is_some();
    let mut rules = vec![
        (
            !settings.serves_github() && !is_gitlab && !is_gitea,
            "a code host's credentials are missing: set --gh-user and --gh-token, --gh-app-id and --gh-app-key-file, \
             --gitlab-user and --gitlab-token, or --gitea-user and --gitea-token",
        ),
        (
            is_gitlab != gitlab.gitlab_token.is_some(),
            "--gitlab-user and --gitlab-token must be set together",
        ),
        (
            is_gitea != gitea.gitea_token.is_some(),
            "--gitea-user and --gitea-token must be set together",
        ),
        (
            is_gitlab && gitlab.gitlab_webhook_secret.is_none(),
            "--gitlab-webhook-secret must be set, here and on GitLab's webhook: without it anyone could pose as GitLab",
        ),
        (
            is_gitea && gitea.gitea_webhook_secret.is_none(),
            "--gitea-webhook-secret must be set, here and on Gitea's webhook: without it anyone could pose as Gitea",
        ),
    ];
    rules.extend(github(&settings.github));
    rules
}

fn github(github: &GithubSettings) -> Vec<Rule> {
    let is_user = github.gh_user.is_some();
    let is_app = github.gh_user.is_none() && github.gh_app_id.is_some();
    vec![
        (
            is_user && github.gh_token.is_some() == github.gh_token_file.is_some(),
            "--gh-user needs exactly one of --gh-token and --gh-token-file",
        ),
        (
            is_app && github.gh_app_key.is_some() == github.gh_app_key_file.is_some(),
            "--gh-app-id needs exactly one of --gh-app-key and --gh-app-key-file",
        ),
        (
            (is_user || is_app) && github.gh_webhook_secret.is_none(),
            "--gh-webhook-secret must be set, here and on GitHub's webhook: without it anyone could pose as GitHub",
        ),
    ]
}

fn store(store: &StoreSettings, given: &Given) -> Vec<Rule> {
    let url = store.database_url.as_ref().map(|url| url.expose());
    let wants_redis = given.text("locking-db-type") == Some("redis")
        || given
            .changed()
            .any(|value| value.flag.name.starts_with("redis-"));
    vec![
        (
            url.is_some_and(|url| {
                !url.starts_with("postgres://") && !url.starts_with("postgresql://")
            }),
            "--database-url must start with postgres://; leave it out for SQLite in the data directory",
        ),
        (
            url.is_some() && store.encryption_key.is_empty(),
            "--database-url needs --encryption-key, because plans hold secrets; make one with `openssl rand -hex 32`",
        ),
        (
            store
                .encryption_key
                .iter()
                .any(|key| key.expose().chars().count() < SHORTEST_ENCRYPTION_KEY),
            "each --encryption-key must have 32 characters or more; a comma starts the next key",
        ),
        (
            wants_redis && url.is_none(),
            "Redis is not used, and replicas that each kept their own locks would apply over one another: set \
             --database-url to a Postgres that they share, or, for a single server, remove the --redis-* flags and \
             --locking-db-type",
        ),
    ]
}

fn general(settings: &Settings) -> Vec<Rule> {
    let Settings {
        server,
        web,
        sign_in,
        runs,
        comments,
        notifications,
        ..
    } = settings;
    let uses_slack = notifications
        .webhooks
        .iter()
        .any(|webhook| matches!(webhook.destination, Destination::Slack { .. }));
    vec![
        (
            settings.pulls.repo_allowlist.is_empty(),
            "--repo-allowlist must name the repositories to serve, such as 'github.com/acme/*'",
        ),
        (
            server.ssl_cert_file.is_some() != server.ssl_key_file.is_some(),
            "--ssl-cert-file and --ssl-key-file must be set together",
        ),
        (
            server.repo_config.is_some() && server.repo_config_json.is_some(),
            "--repo-config and --repo-config-json cannot both be set",
        ),
        (
            web.web_basic_auth && web.web_password.is_none(),
            "--web-basic-auth needs a --web-password other than the stock `atlantis`",
        ),
        (
            sign_in.gh_oauth_client_id.is_some() != sign_in.gh_oauth_client_secret.is_some(),
            "--gh-oauth-client-id and --gh-oauth-client-secret must be set together",
        ),
        (
            sign_in
                .oidc_issuer
                .as_ref()
                .is_some_and(|issuer| !issuer.starts_with("https://")),
            "--oidc-issuer must start with https://",
        ),
        (
            [sign_in.oidc_client_id.is_some(), sign_in.has_rules()]
                != [sign_in.oidc_issuer.is_some(); 2],
            "--oidc-issuer, --oidc-client-id and one of --oidc-groups, --oidc-roles and --oidc-domains must be set together",
        ),
        (
            sign_in
                .oidc_domains
                .iter()
                .any(|rule| rule.name.contains(['@', '*', '/'])),
            "--oidc-domains takes whole domains, as in example.com=read",
        ),
        (
            web.enable_drift_remediation && !web.enable_drift_detection,
            "--enable-drift-remediation needs --enable-drift-detection",
        ),
        (
            runs.tfe_hostname != "app.terraform.io" && runs.tfe_token.is_none(),
            "--tfe-hostname needs --tfe-token",
        ),
        (
            uses_slack && notifications.slack_token.is_none(),
            "a webhook of kind `slack` needs --slack-token",
        ),
        (
            comments.executable_name.contains(char::is_whitespace),
            "--executable-name must be one word",
        ),
        (
            comments.language_config_file.is_none()
                && !matches!(comments.language_code().as_str(), "en" | "es"),
            "--language must be en or es, unless --language-config-file is set",
        ),
    ]
}

fn idle_flags(given: &Given) -> impl Iterator<Item = String> {
    given.changed().filter_map(|value| {
        let reason = value.flag.help.strip_prefix("Has no effect")?;
        Some(format!("{} has no effect{reason}", value.origin))
    })
}

/// Settings that work, though hardly as they were meant.
fn doubts(settings: &Settings) -> Vec<String> {
    let Settings { github, pulls, .. } = settings;
    let mut notes = Vec::new();
    let secrets = [
        ("gh-token", &github.gh_token),
        ("gh-webhook-secret", &github.gh_webhook_secret),
        ("gitea-webhook-secret", &settings.gitea.gitea_webhook_secret),
        ("api-secret", &settings.web.api_secret),
    ];
    for (name, secret) in secrets {
        if secret
            .as_ref()
            .is_some_and(|secret| secret.expose().contains(['\r', '\n']))
        {
            notes.push(format!(
                "--{name} holds a line break, which is usually a mistake"
            ));
        }
    }
    if github.gh_user.is_some() && github.gh_app_id.is_some() {
        notes.push("--gh-app-id has no effect: --gh-user outranks it".to_owned());
    }
    let unmatchable = pulls.repo_allowlist.rules_with_port();
    notes.extend(
        unmatchable
            .map(|rule| format!("{rule} in --repo-allowlist matches nothing: leave out the port")),
    );
    notes.extend(team_doubts(settings));
    if settings.serves_github()
        && pulls
            .emoji_reaction
            .as_deref()
            .is_some_and(|reaction| !REACTIONS.contains(&reaction))
    {
        notes.push(format!(
            "GitHub will refuse this --emoji-reaction; it has {}",
            REACTIONS.join(", ")
        ));
    }
    notes
}

/// Atlantis has one list for all hosts, so with several the operator is told which governs where.
fn team_doubts(settings: &Settings) -> Vec<String> {
    let teams = &settings.pulls.gh_team_allowlist;
    let groups = &settings.gitlab.gitlab_group_allowlist;
    let is_gitlab = settings.gitlab.gitlab_user.is_some();
    let is_other = settings.serves_github() || settings.gitea.gitea_user.is_some();
    let doubts = [
        (
            !is_gitlab && !groups.is_empty(),
            "--gitlab-group-allowlist has no effect without --gitlab-user",
        ),
        (
            !is_gitlab && settings.gitlab.pending_apply_status,
            "--pending-apply-status has no effect: it is for GitLab",
        ),
        (
            is_gitlab && !teams.is_empty(),
            "--gh-team-allowlist governs GitHub and Gitea, and only --gitlab-group-allowlist governs GitLab",
        ),
        (
            is_gitlab && is_other && teams.is_empty() && !groups.is_empty(),
            "--gitlab-group-allowlist also governs GitHub and Gitea, as in Atlantis, until --gh-team-allowlist is set",
        ),
    ];
    let mut notes: Vec<_> = doubts
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, note)| note.to_owned())
        .collect();
    for (flag, list) in [
        ("gh-team-allowlist", teams),
        ("gitlab-group-allowlist", groups),
    ] {
        notes.extend(
            list.unknown_commands()
                .map(|command| format!("--{flag} grants {command:?}, which is no command")),
        );
    }
    notes
}
