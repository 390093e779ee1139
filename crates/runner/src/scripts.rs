//! The operator's scripts outside workflows, and the variables that all scripts get.

use std::{io::Read, time::Duration};

use landfall_core::{ProjectId, RepoId, Scope, Workspace, workflow::Script};

use crate::{
    AuthzSpec, Context, End, Error, HookOutcome, HookSpec, Io, Runner, disk,
    host::{Env, vars},
    session::{KillPolicy, Launch, Listen, Session},
};

const AUTHZ_TIME_LIMIT: Duration = Duration::from_secs(60);

fn repo_vars(repo: &RepoId, user: &str) -> Env {
    vars([
        ("BASE_REPO_OWNER", &repo.name.owner()),
        ("BASE_REPO_NAME", &repo.name.name()),
        ("USER_NAME", &user),
    ])
}

pub fn project_name(project: &ProjectId) -> &str {
    project.name.as_ref().map_or("", |name| name.as_str())
}

pub fn command_vars(context: &Context, project_name: &str) -> Env {
    let scope = &context.scope;
    let (head_repo, url, author) = match scope {
        Scope::Pull(pull) => (
            pull.head_repo.as_ref(),
            pull.url.as_str(),
            pull.author.as_str(),
        ),
        Scope::Branch(run) => (Some(&run.id.repo.name), "", ""),
    };
    let escape = |arg: &String| arg.chars().flat_map(|c| ['\\', c]).collect::<String>();
    let args: Vec<_> = context.comment_args.iter().map(escape).collect();
    let mut env = repo_vars(scope.repo(), &context.user);
    env.extend(vars([
        ("BASE_BRANCH_NAME", &scope.base_branch()),
        (
            "HEAD_REPO_OWNER",
            &head_repo.map_or("", |repo| repo.owner()),
        ),
        ("HEAD_REPO_NAME", &head_repo.map_or("", |repo| repo.name())),
        ("HEAD_BRANCH_NAME", &scope.head_branch()),
        ("HEAD_COMMIT", &context.revision.head),
        ("PULL_NUM", &scope.id().atlantis_number()),
        ("PULL_URL", &url),
        ("PULL_AUTHOR", &author),
        ("COMMENT_ARGS", &args.join(",")),
        ("PROJECT_NAME", &project_name),
    ]));
    env
}

fn describe(end: End) -> String {
    match end {
        End::Failed { error } => error,
        End::TimedOut => "it ran out of time".to_owned(),
        _ => "it was cancelled".to_owned(),
    }
}

impl Runner {
    /// Runs a workflow hook at the root of the default workspace's checkout.
    pub async fn hook(&self, spec: &HookSpec, io: Io) -> HookOutcome {
        match self.try_hook(spec, io).await {
            Ok(status_text) => HookOutcome {
                succeeded: true,
                status_text,
                error: None,
            },
            Err(end) => HookOutcome {
                succeeded: false,
                status_text: None,
                error: Some(describe(end)),
            },
        }
    }

    async fn try_hook(&self, spec: &HookSpec, io: Io) -> Result<Option<String>, End> {
        let checkout = self
            .checkout_unless_cancelled(&spec.context, &Workspace::default(), &io.cancel)
            .await?;
        let session =
            Session::open(&self.host, Some(&checkout), io, KillPolicy::KillAfterGrace).await?;
        let status_file = session.tmp().join("OUTPUT_STATUS_FILE");
        let mut env = session.env.clone();
        env.extend(command_vars(
            &spec.context,
            spec.project_name.as_deref().unwrap_or_default(),
        ));
        env.extend(vars([
            ("DIR", &checkout.path().display()),
            ("COMMAND_NAME", &spec.command),
            ("OUTPUT_STATUS_FILE", &status_file.display()),
        ]));
        env.extend(
            spec.has_errors
                .map(|has_errors| ("COMMAND_HAS_ERRORS".to_owned(), has_errors.to_string())),
        );

        let start = session.now()?;
        let ran = session
            .exec(
                Launch::script(&spec.hook.script, checkout.path(), env),
                Listen::Log,
            )
            .await;
        session.end_processes().await;
        checkout.note_hook(start..=session.now()?).await?;
        ran.result?;
        session.keep_home(&checkout).await?;
        let read_status = move || {
            let mut text = Vec::new();
            let _ = disk::open(&status_file)
                .and_then(|file| file.take(64 << 10).read_to_end(&mut text));
            Ok(String::from_utf8_lossy(&text).into_owned())
        };
        let status = session.files.within(read_status).await?;
        Ok(Some(session.mask.apply(status.trim()).into_owned()).filter(|text| !text.is_empty()))
    }

    /// Asks the `team_authz` command, which allows by ending with the line `pass` and status 0.
    pub async fn authorize(&self, spec: &AuthzSpec) -> Result<bool, Error> {
        let checkout = match &spec.project {
            Some((context, _)) => Some(self.checkout(context).await?),
            None => None,
        };
        let io = Io {
            log: tokio::sync::mpsc::channel(1).0,
            cancel: Default::default(),
            git_credentials: None,
        };
        let mut session = Session::open(
            &self.host,
            checkout.as_ref(),
            io,
            KillPolicy::KillAfterGrace,
        )
        .await?;
        session.time_limit = Some(AUTHZ_TIME_LIMIT);
        let mut env = session.env.clone();
        env.extend(vars([
            ("COMMAND_NAME", &spec.command_name),
            ("PULL_NUM", &0),
        ]));
        if let Some(((context, project), checkout)) = spec.project.as_ref().zip(checkout.as_ref()) {
            env.extend(command_vars(context, project_name(project)));
            env.extend(vars([
                ("REPO_ROOT", &checkout.path().display()),
                ("REPO_REL_PATH", &project.dir),
            ]));
        }
        env.extend(repo_vars(&spec.repo, &spec.user));

        let dir = std::env::current_dir().unwrap_or_else(|_| session.home());
        let mut launch = Launch::script(
            &Script::sh(format!("{} \"$@\"", spec.command.trim_end())),
            &dir,
            env,
        );
        launch.args.extend(
            ["team_authz".to_owned()]
                .into_iter()
                .chain(spec.args.iter().cloned()),
        );
        let ran = session.exec(launch, Listen::Log).await;
        session.end_processes().await;
        let output = ran.transcript.text.to_string();
        match ran.result {
            Ok(()) => Ok(output
                .trim()
                .lines()
                .last()
                .is_some_and(|line| line.trim().eq_ignore_ascii_case("pass"))),
            Err(End::Failed { error }) => {
                tracing::info!(error, output, "team_authz refused");
                Ok(false)
            }
            Err(end) => Err(Error(format!(
                "the team_authz command gave no answer: {}",
                describe(end)
            ))),
        }
    }
}
