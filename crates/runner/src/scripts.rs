//! The `team_authz` command, and the variables that all scripts get.

use std::time::Duration;

use landfall_core::{ProjectId, RepoId, Scope, workflow::Script};

use crate::{
    AuthzProject, AuthzSpec, Context, End, Error, Io, Runner,
    host::{Env, vars},
    sandbox::Access,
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

pub fn describe(end: End) -> String {
    match end {
        End::Failed { error } => error,
        End::TimedOut => "it ran out of time".to_owned(),
        _ => "it was cancelled".to_owned(),
    }
}

impl Runner {
    /// Asks the `team_authz` command, which allows by ending with the line `pass` and status 0.
    pub async fn authorize(
        &self,
        spec: &AuthzSpec,
        about: Option<AuthzProject<'_>>,
    ) -> Result<bool, Error> {
        let room = self.rooms.any().await?;
        let mut session =
            Session::new(&self.host, room, Io::nowhere(), KillPolicy::KillAfterGrace)?;
        session.furnish(Vec::new()).await?;
        session.time_limit = Some(AUTHZ_TIME_LIMIT);
        let mut env = session.env.clone();
        env.extend(vars([
            ("COMMAND_NAME", &spec.command_name),
            ("PULL_NUM", &0),
        ]));
        if let Some(AuthzProject {
            context,
            project,
            checkout,
        }) = about
        {
            checkout.grant(&mut session.policy, Access::Read);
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
