//! A pull request's repository at one commit. Reading it blocks.

use std::sync::Arc;

use landfall_core::{PullRequest, Sha, config::Catalog, outcome::Finding};
use landfall_inspect::{Error, Estate, Options, Tree};

use crate::{Engine, documents::Subject};

pub struct Source {
    pub estate: Estate,
    pub catalog: Catalog,
}

impl Source {
    pub fn new(engine: &Engine, pull: &PullRequest, tree: Tree) -> Result<Self, Error> {
        let estate = Estate::new(tree, &engine.parse_cache, Options::from(&*engine.settings))?;
        let catalog = estate.catalog(&engine.rules(&pull.id.repo), &pull.base_branch)?;
        Ok(Self { estate, catalog })
    }

    pub fn at(engine: &Engine, pull: &PullRequest, commit: &Sha) -> Result<Self, Error> {
        Self::new(
            engine,
            pull,
            Tree::from_git(engine.runner.mirror(&pull.id.repo).git_dir(), commit)?,
        )
    }
}

impl Engine {
    /// The findings that need the base commit too, which is read only once a plan has failed.
    pub(crate) async fn findings_against_base(
        self: &Arc<Self>,
        pull: &PullRequest,
        subject: &Subject,
    ) -> Vec<Finding> {
        let (engine, pull, subject) = (self.clone(), pull.clone(), subject.clone());
        let compare = move || {
            let [now, base] = [&subject.revision.commit, &subject.revision.base]
                .map(|it| Source::at(&engine, &pull, it));
            Some(
                now.ok()?
                    .estate
                    .stranded(&base.ok()?.estate, &subject.project),
            )
        };
        tokio::task::spawn_blocking(compare)
            .await
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}
