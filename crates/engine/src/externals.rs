//! Which submodules and LFS files a checkout needs, and with whose credentials they are fetched.

mod loans;

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use landfall_core::{
    GitRemote, RepoDir, RepoId, Revision, Secret, Sha,
    inputs::{Inputs, Watch},
    workflow::{Hook, Step},
};
use landfall_forge::{Access, Forge, ForgeError};
use landfall_inspect::{Tree, first_touched, named_by_hooks, points_into};
use landfall_model::{CommandId, CommandKind, CommandSpec, ProjectSnapshot};
use landfall_runner::{
    Address, ExternalKind, Externals, GitError, Need, Remote, Route, Routes, Want,
};

pub use self::loans::Loans;
use crate::{
    Engine,
    queue::{StepError, wait_for_git},
    source,
};

/// How a command's pre hooks bear on what its runs need.
#[derive(Default)]
pub struct OfHooks {
    /// What their checkout had.
    pub externals: Externals,
    /// What their commands name.
    pub named: Inputs,
    /// The files that they have written in the checkout.
    pub written: Vec<String>,
}

/// Hooks wait for what they name, and go on without it: they serve other projects too, and may fetch it themselves.
pub async fn for_hooks(
    engine: &Engine,
    spec: &CommandSpec,
    revision: &Revision,
    command: CommandId,
    hooks: &[Hook],
) -> Result<OfHooks, StepError> {
    let commit = &revision.commit;
    let mirror = engine.runner.mirror(spec.scope.repo());
    let mut named = Inputs::default();
    if mirror.has_externals(commit).await? {
        let commands: Vec<_> = hooks.iter().map(|it| it.script.command.clone()).collect();
        let (commit, cache) = (commit.clone(), engine.parse_cache.clone());
        named = source::blocking(move || {
            let tree = Tree::from_git(mirror.git_dir(), &commit)?;
            Ok(named_by_hooks(tree, &cache, &commands))
        })
        .await?;
    }
    let wants = |path: &str, _| match is_among(&named, path) {
        true => Some(Want::Likely),
        false => Some(Want::Maybe),
    };
    let externals = fetch(engine, spec, commit, Need::Chosen(&wants), Some(command)).await?;
    Ok(OfHooks {
        externals,
        named,
        written: Vec::new(),
    })
}

/// `planned` is what its plan had, for an apply.
pub async fn for_run(
    engine: &Engine,
    spec: &CommandSpec,
    command: CommandId,
    project: &ProjectSnapshot,
    planned: Option<&Externals>,
    hooks: Option<&OfHooks>,
) -> Result<Externals, StepError> {
    let commit = &project.revision.commit;
    let needs = |path: &str| needs(&project.id().dir, &project.inputs, path);
    if let Some(planned) = planned {
        // Where the inputs are not all known, it may need whatever its plan had.
        let needs_all = !project.has_complete_inputs();
        let wants = |path: &str, _| (needs_all || needs(path)).then_some(Want::Certainly);
        return fetch(engine, spec, commit, Need::Same(planned, &wants), None).await;
    }
    let written = hooks.map_or(&[][..], |it| &it.written);
    let by_name: HashSet<_> = written.iter().map(String::as_str).collect();
    let is_supplied = |path: &str, kind| match kind {
        ExternalKind::Submodule => by_name.contains(&*format!("{path}/.git")),
        ExternalKind::LfsFile => by_name.contains(path),
    };
    let mut steps = project.project.workflow.iter().flat_map(|it| &it.plan);
    let pulls_lfs = steps.any(
        |step| matches!(step, Step::Run { script, .. } if script.command.contains("lfs pull")),
    );
    let is_open = !project.has_complete_inputs();
    let wants = |path: &str, kind| {
        // A script may have a credential that the server has not.
        let may_be_fetched = match kind {
            ExternalKind::Submodule => project.has_scripts(),
            ExternalKind::LfsFile => pulls_lfs,
        };
        match needs(path) {
            true if may_be_fetched || is_supplied(path, kind) => Some(Want::Likely),
            true => Some(Want::Certainly),
            false => is_open.then_some(Want::Maybe),
        }
    };
    let tags = is_open.then_some(command);
    let mut externals = fetch(engine, spec, commit, Need::Chosen(&wants), tags).await?;
    if let Some(hooks) = hooks {
        let is_fed = first_touched(&project.inputs, written).is_some();
        let is_needed = |path: &str| is_fed && is_among(&hooks.named, path);
        externals.follow_hooks(&hooks.externals, is_supplied, is_needed)?;
    }
    externals.leave_to_steps(|path, is_left_out| {
        // What git leaves out is empty in a clone by hand too, so to lie below an input is not enough.
        is_among(&project.inputs, path) && (!is_left_out || points_into(&project.inputs, path))
    });
    Ok(externals)
}

/// For reading the configuration that lies in submodules, as [`Tree::with_files_of`] takes them.
pub async fn for_reading(
    engine: &Engine,
    spec: &CommandSpec,
    commit: &Sha,
    submodules: &BTreeMap<String, Want>,
) -> Result<Vec<(String, PathBuf, Sha)>, StepError> {
    let wants = |path: &str, _| submodules.get(path).copied();
    let externals = fetch(engine, spec, commit, Need::Chosen(&wants), None).await?;
    Ok(engine.runner.submodules(&externals))
}

/// Brings them into this replica's mirrors, where the commit must be already. The runs of the command `tags_for` share
/// one list of tags.
async fn fetch(
    engine: &Engine,
    spec: &CommandSpec,
    commit: &Sha,
    need: Need<'_>,
    tags_for: Option<CommandId>,
) -> Result<Externals, StepError> {
    let repo = spec.scope.repo();
    let forge = engine.forge(repo)?;
    let origin = forge.git_remote(repo, Access::Read).await?;
    let routes = Reach {
        engine,
        forge,
        repo,
        origin: origin.clone(),
        askers: askers(spec, need),
    };
    let runner = &engine.runner;
    let gather = runner.externals(repo, origin, commit, need, &routes);
    let mut externals = wait_for_git(repo, gather).await?;
    if let Some(CommandId(command)) = tags_for {
        let add = runner.add_tags(&mut externals, repo, &routes.origin, commit, command);
        wait_for_git(repo, add).await?;
    }
    Ok(externals)
}

/// Whose code, or whose wish to run it, has the server fetch. A branch is run only at an operator's wish.
fn askers(spec: &CommandSpec, need: Need) -> Vec<String> {
    let Some(pull) = spec.scope.pull() else {
        return Vec::new();
    };
    let mut askers = vec![pull.author.clone()];
    // Others than the author can push to the branch. An apply gets only what its plan was given.
    let is_a_persons = matches!(
        spec.kind,
        CommandKind::Autoplan | CommandKind::Comment { .. } | CommandKind::Turn { .. }
    );
    if is_a_persons && matches!(need, Need::Chosen(_)) {
        askers.push(spec.user.to_string());
    }
    askers.dedup();
    askers
}

fn is_among(inputs: &Inputs, path: &str) -> bool {
    first_touched(inputs, &[path.to_owned()]).is_some()
}

/// The whole repository lies in a project or a module at the root, so there only the inputs count.
pub fn needs(dir: &RepoDir, inputs: &Inputs, path: &str) -> bool {
    let lies_in = |dir: &str| !dir.is_empty() && Path::new(path).starts_with(dir);
    let is_its_module = |watch: &Watch| matches!(watch, Watch::Module(dir) if lies_in(dir));
    lies_in(dir.as_str())
        || Path::new(dir.as_str()).starts_with(path)
        || inputs.0.iter().any(is_its_module)
        || is_among(inputs, path)
}

struct Reach<'a> {
    engine: &'a Engine,
    forge: &'a dyn Forge,
    repo: &'a RepoId,
    origin: GitRemote,
    /// With none, the server's credential is lent for all that the allowlist covers.
    askers: Vec<String>,
}

impl Reach<'_> {
    fn on_forge(&self, address: &Address) -> Option<RepoId> {
        let site = self
            .origin
            .url
            .strip_suffix(&format!("{}.git", self.repo.name))?;
        Some(RepoId {
            host: self.repo.host.clone(),
            name: address.repository_on(&Address::parse(site)?)?,
        })
    }
}

fn passing(error: impl ToString) -> GitError {
    GitError::Failed {
        command: "fetch".to_owned(),
        message: error.to_string(),
        transient: true,
    }
}

impl Routes for Reach<'_> {
    async fn to(&self, address: &Address) -> Result<Route, GitError> {
        let route = Allowlisted(self).to(address).await?;
        let Route::Own(repo, _) = &route else {
            return Ok(route);
        };
        let Some(stranger) = self.stranger_to(repo).await? else {
            return Ok(route);
        };
        let why = format!(
            "the server does not lend its credential, since {stranger} is not known to have read access there and \
             the default branch does not refer to that repository"
        );
        Ok(match self.without_credential(address) {
            Route::Other(remote) => Route::Withheld(remote, why),
            closed => closed,
        })
    }
}

/// The routes for a commit that is trusted.
struct Allowlisted<'a>(&'a Reach<'a>);

impl Routes for Allowlisted<'_> {
    async fn to(&self, address: &Address) -> Result<Route, GitError> {
        let Self(reach) = self;
        let allowlist = &reach.engine.settings.pulls.repo_allowlist;
        if let Some(repo) = reach
            .on_forge(address)
            .filter(|repo| allowlist.allows(repo))
        {
            match reach.forge.git_remote(&repo, Access::Read).await {
                Ok(remote) => return Ok(Route::Own(repo, remote)),
                // The App is not installed there. The repository may be public.
                Err(ForgeError::NotFound(_) | ForgeError::Refused(_)) => {}
                Err(error) => return Err(passing(error)),
            }
        }
        Ok(reach.without_credential(address))
    }
}

impl Reach<'_> {
    fn without_credential(&self, address: &Address) -> Route {
        let settings = &self.engine.settings;
        let credentials = settings.runs.write_git_creds.then(|| self.origin.clone());
        let rules = self.engine.rules(self.repo);
        if self.engine.cluster.is_none() || !rules.repo.runs_in_pods() {
            let url = address.as_str().to_owned();
            return Route::Other(Remote::AsRun { url, credentials });
        }
        // A pod has neither the server's network nor its keys.
        match self.on_forge(address) {
            Some(repo) => Route::Other(Remote::Forge(GitRemote {
                url: self.forge.clone_url(&repo),
                user: self.origin.user.clone(),
                token: credentials.map_or_else(|| Secret::new(""), |it| it.token),
            })),
            None => Route::Closed(format!(
                "for runs in pods, the server fetches only from {}",
                self.repo.host
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_needs_its_inputs_and_whatever_holds_one() {
        let dir: RepoDir = "envs/a".parse().unwrap();
        let patterns = ["../../charts/app/**/*.yaml", "../../build/*.zip"].map(String::from);
        let inputs = Inputs(vec![
            Watch::Module("vendor/lib".into()),
            Watch::Path("assets".into()),
            Watch::Patterns(dir.clone(), patterns.into()),
        ]);
        let needed = [
            "envs",
            "envs/a/x.zip",
            "vendor",
            "vendor/lib",
            "vendor/lib/files/b.zip",
            "assets/x.png",
            "charts/app",
            "build/x.zip",
        ];
        for path in needed {
            assert!(needs(&dir, &inputs, path), "{path}");
        }
        for path in ["envs/ab", "vendor/library", "charts/other", "build/x.png"] {
            assert!(!needs(&dir, &inputs, path), "{path}");
        }
        assert!(!needs(&RepoDir::default(), &inputs, "docs/theme"));
    }
}
