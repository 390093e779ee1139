//! Between the simulation's small numbers and the model's checked names, which are parsed once.

use landfall_core::{ProjectId, RepoId, Sha};

use crate::git::{CommitId, Dir, Repo};

const MOST_COMMITS: usize = 256;

thread_local! {
    static SHAS: Vec<Sha> = (0..MOST_COMMITS)
        .map(|commit| format!("{commit:03}{:037}", 0).parse().unwrap())
        .collect();
    static REPOS: [RepoId; 2] = ["github.com/acme/infra", "github.com/acme/edge"]
        .map(|name| name.parse().unwrap());
    static PROJECTS: [ProjectId; 4] = Dir::ALL.map(|dir| ProjectId {
        dir: dir.as_str().parse().unwrap(),
        workspace: Default::default(),
        name: Some(dir.as_str().parse().unwrap()),
    });
}

pub fn sha(commit: CommitId) -> Sha {
    SHAS.with(|shas| shas[commit].clone())
}

pub fn commit_of(sha: &Sha) -> CommitId {
    sha.as_str()[..3].parse().unwrap()
}

pub fn repo_id(repo: Repo) -> RepoId {
    REPOS.with(|repos| repos[repo].clone())
}

pub fn repo_of(id: &RepoId) -> Repo {
    REPOS.with(|repos| repos.iter().position(|it| it == id).unwrap())
}

pub fn project_id(dir: Dir, is_named: bool) -> ProjectId {
    let mut id = PROJECTS.with(|projects| projects[dir as usize].clone());
    if !is_named {
        id.name = None;
    }
    id
}
