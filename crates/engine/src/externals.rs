//! Which submodules and LFS files a checkout needs, and with whose credentials they are fetched.

use std::path::Path;

use landfall_core::{GitRemote, RepoDir, RepoId, Revision, Secret, inputs::Inputs};
use landfall_forge::{Access, Forge, ForgeError};
use landfall_inspect::first_touched;
use landfall_model::ProjectSnapshot;
use landfall_runner::{Address, Externals, GitError, Need, Remote, Route, Routes};

use crate::{Engine, queue::StepError};

/// What a checkout is made for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Hooks,
    Project(&'a ProjectSnapshot),
    /// The apply of a plan that had these.
    Apply(&'a Externals),
}

/// Brings them into this replica's mirrors. The revision must be there already.
pub async fn fetch(
    engine: &Engine,
    repo: &RepoId,
    revision: &Revision,
    purpose: Purpose<'_>,
) -> Result<Externals, StepError> {
    let needs = |path: &str| match purpose {
        Purpose::Project(project) => needs(&project.id().dir, &project.inputs, path),
        Purpose::Hooks | Purpose::Apply(_) => false,
    };
    let need = match purpose {
        Purpose::Apply(planned) => Need::Same(planned),
        Purpose::Project(project) if project.has_complete_inputs() => Need::Known(&needs),
        Purpose::Project(_) | Purpose::Hooks => Need::Unknown(&needs),
    };
    let forge = engine.forge(repo)?;
    let origin = forge.git_remote(repo, Access::Read).await?;
    let routes = Reach {
        engine,
        forge,
        repo,
        origin: origin.clone(),
    };
    let runner = &engine.runner;
    Ok(runner
        .externals(repo, origin, &revision.commit, need, &routes)
        .await?)
}

/// The whole repository lies in a project at the root, so there only its inputs count.
fn needs(dir: &RepoDir, inputs: &Inputs, path: &str) -> bool {
    Path::new(path).starts_with(dir.as_str())
        || Path::new(dir.as_str()).starts_with(path)
        || first_touched(inputs, &[path.to_owned()]).is_some()
}

struct Reach<'a> {
    engine: &'a Engine,
    forge: &'a dyn Forge,
    repo: &'a RepoId,
    origin: GitRemote,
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

impl Routes for Reach<'_> {
    async fn to(&self, address: &Address) -> Result<Route, GitError> {
        let settings = &self.engine.settings;
        let on_forge = self.on_forge(address);
        let allowlist = &settings.pulls.repo_allowlist;
        if let Some(repo) = on_forge.clone().filter(|repo| allowlist.allows(repo)) {
            match self.forge.git_remote(&repo, Access::Read).await {
                Ok(remote) => return Ok(Route::Own(repo, remote)),
                // The App is not installed there. The repository may be public.
                Err(ForgeError::NotFound(_) | ForgeError::Refused(_)) => {}
                Err(error) => {
                    return Err(GitError::Failed {
                        command: "fetch".to_owned(),
                        message: error.to_string(),
                        transient: true,
                    });
                }
            }
        }
        let credentials = settings.runs.write_git_creds.then(|| self.origin.clone());
        let rules = self.engine.rules(self.repo);
        if self.engine.cluster.is_none() || rules.repo.pod_templates().is_none() {
            let url = address.as_str().to_owned();
            return Ok(Route::Other(Remote::AsRun { url, credentials }));
        }
        // A pod has neither the server's network nor its keys.
        Ok(match on_forge {
            Some(repo) => Route::Other(Remote::Forge(GitRemote {
                url: self.forge.clone_url(&repo),
                user: self.origin.user.clone(),
                token: credentials.map_or_else(|| Secret::new(""), |it| it.token),
            })),
            None => Route::Closed(format!(
                "for runs in pods, the server fetches only from {}",
                self.repo.host
            )),
        })
    }
}

#[cfg(test)]
mod tests {
    use landfall_core::inputs::Watch;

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
