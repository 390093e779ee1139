//! Running git against another machine, with the credentials and the reach that are due.

use std::{path::Path, sync::LazyLock, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use landfall_core::GitRemote;
use regex::Regex;

use super::{Git, GitError};
use crate::{
    host::{Env, Host, add_git_config},
    sandbox::Access,
};

/// Stands for the forge's address. Git rewrites an address once, so the operator's `insteadOf` gets no turn.
pub(super) const ALIAS: &str = "landfall-forge://origin";
pub(super) const NO_SUCH_COMMIT: [&str; 2] = ["not our ref", "unadvertised object"];
const PATIENCE: Duration = Duration::from_secs(60);
/// Further answers of git that waiting will not change. A denial may pass: a new token is refused for some seconds.
const LASTING: [&str; 3] = [
    "does not appear to be a git repository",
    "certificate",
    "No space left",
];
/// The answers of git-lfs that waiting may change.
const PASSING: [&str; 6] = [
    "dial tcp",
    "timeout",
    "connection reset",
    "EOF",
    "Server error",
    "Rate limit",
];
const CREDENTIAL_HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$LANDFALL_GIT_USER" "$LANDFALL_GIT_TOKEN"; }; f"#;
static USERINFO: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(https?://)[^/\s]*@").expect("a valid pattern"));

#[derive(Debug, Clone)]
pub enum Remote {
    /// The forge's own address, with this credential alone, or none if the token is empty. Of the operator's git
    /// configuration, the proxies and authorities apply.
    Forge(GitRemote),
    /// An address that a pull request names. Git runs in a run's sandbox, with all the operator's configuration.
    AsRun {
        url: String,
        /// What `--write-git-creds` gives to runs.
        credentials: Option<GitRemote>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    Git,
    Lfs,
}

impl Remote {
    pub fn url(&self) -> &str {
        match self {
            Self::Forge(GitRemote { url, .. }) | Self::AsRun { url, .. } => url,
        }
    }

    /// What git is to be given.
    pub(super) fn address(&self) -> &str {
        match self {
            Self::Forge(_) => ALIAS,
            Self::AsRun { url, .. } => url,
        }
    }

    /// Runs a command that fetches into `git_dir`. A credential travels only through the environment.
    pub(super) async fn run(
        &self,
        host: &Host,
        git_dir: &Path,
        mut git: Git,
        service: Service,
    ) -> Result<String, GitError> {
        let mut env = host.env.clone();
        env.retain(|name, _| !["GIT_DIR", "GIT_WORK_TREE"].contains(&name.as_str()));
        add_git_config(&mut env, "protocol.version", "2");
        let credentials = match self {
            Self::Forge(remote) => {
                sign_in(&mut env, remote, service);
                // The sandbox does the same.
                git.command.process_group(0);
                Some(remote)
            }
            Self::AsRun { credentials, .. } => {
                // No local path, and no helper that runs a command, also after a redirect.
                env.insert("GIT_ALLOW_PROTOCOL".into(), "https:http:ssh:git".into());
                credentials.iter().for_each(|it| offer(&mut env, it));
                let policy = host.run_policy().with(git_dir, Access::Write);
                policy.confine(&mut git.command)?;
                credentials.as_ref()
            }
        };
        git.command
            .env_remove("GIT_CONFIG_NOSYSTEM")
            .envs(env)
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("LC_ALL", "C")]);
        git.patience = Some(match service {
            Service::Git => PATIENCE,
            // It reports no progress, and watches its connections itself.
            Service::Lfs => super::TIME_LIMIT,
        });
        git.run().await.map_err(|error| {
            let may_pass = match service {
                Service::Git => !error.mentions(&NO_SUCH_COMMIT) && !error.mentions(&LASTING),
                Service::Lfs => error.mentions(&PASSING),
            };
            let GitError::Failed {
                command, message, ..
            } = error
            else {
                return error;
            };
            // A mirror's first fetch always warns of it.
            let lines = message
                .lines()
                .filter(|it| !it.contains("--negotiation-tip"));
            let message = lines.collect::<Vec<_>>().join("\n");
            let mask = credentials
                .into_iter()
                .fold(host.mask.clone(), |mask, it| mask.with_credentials(it));
            GitError::Failed {
                command,
                message: USERINFO
                    .replace_all(&mask.apply(&message), "$1")
                    .into_owned(),
                // Any other host may be gone for good, and its user should hear so at once.
                transient: may_pass && matches!(self, Self::Forge(_)),
            }
        })
    }
}

/// The credential goes with the first request.
fn sign_in(env: &mut Env, remote: &GitRemote, service: Service) {
    env.retain(|name, _| !["GIT_ASKPASS", "SSH_ASKPASS"].contains(&name.as_str()));
    add_git_config(env, "credential.helper", "");
    add_git_config(env, format!("url.{}.insteadOf", remote.url), ALIAS);
    let token = remote.token.expose();
    let key = match service {
        Service::Git => "http.extraHeader".to_owned(),
        // The answer names a storage service, and the credential for that.
        Service::Lfs => format!("http.{}/info/lfs/objects/batch.extraHeader", remote.url),
    };
    let header = if token.is_empty() {
        // Keeps git from signing in by the operator's `.netrc`.
        "Authorization:".to_owned()
    } else {
        format!(
            "Authorization: Basic {}",
            STANDARD.encode(format!("{}:{token}", remote.user))
        )
    };
    add_git_config(env, key, header);
}

/// The credential goes to its own host when that asks for one.
fn offer(env: &mut Env, remote: &GitRemote) {
    let Some((scheme, rest)) = remote.url.split_once("://") else {
        return;
    };
    let host = rest.split('/').next().unwrap_or_default();
    // The empty entry drops the operator's helpers, which would store the token.
    for helper in ["", CREDENTIAL_HELPER] {
        add_git_config(env, format!("credential.{scheme}://{host}.helper"), helper);
    }
    let rewrite = format!("url.{scheme}://{host}/.insteadOf");
    add_git_config(env, rewrite, format!("ssh://git@{host}/"));
    env.insert("LANDFALL_GIT_USER".into(), remote.user.clone());
    env.insert("LANDFALL_GIT_TOKEN".into(), remote.token.expose().into());
}
