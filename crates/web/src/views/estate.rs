use std::{cmp::Reverse, collections::BTreeMap};

use askama::Template;
use landfall_core::version::parse_version;
use landfall_engine::history::Versions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parts::*;
use crate::{
    Problem,
    site::{View, Visit},
};

/// Every project that has been planned, with the versions of its latest plan.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "estate.html")]
pub struct Estate {
    /// Terraform, OpenTofu and each provider, over all projects.
    software: Vec<Software>,
    projects: Paged<ProjectVersions>,
    #[serde(skip)]
    filter: Filter,
}

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// Text in the repository, directory, workspace or name.
    q: Option<String>,
    /// A name and a version, such as `Terraform 1.9.8` or `hashicorp/aws 6.2.0`.
    uses: Option<String>,
    /// The `next` of the page before.
    from: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
struct Software {
    name: String,
    projects: i64,
    /// The newest first.
    versions: Vec<Use>,
}

#[derive(Serialize, JsonSchema)]
struct Use {
    version: String,
    projects: i64,
}

#[derive(Serialize, JsonSchema)]
pub struct ProjectVersions {
    pub project: ProjectLink,
    pub release: String,
    /// Why that release was chosen.
    pub why: String,
    pub providers: BTreeMap<String, String>,
    /// Where it was last planned.
    pub pull: PullLink,
    pub planned_at: Time,
}

impl From<Versions> for ProjectVersions {
    fn from(
        Versions {
            project,
            pull,
            at,
            choice,
            providers,
        }: Versions,
    ) -> Self {
        let (project, release) = (
            ProjectLink::new(&pull.repo, &project),
            choice.release.to_string(),
        );
        Self {
            project,
            release,
            why: plain(&choice.why),
            providers,
            pull: (&pull).into(),
            planned_at: at.into(),
        }
    }
}

impl View for Estate {
    type Parameters = Filter;

    async fn load(visit: &Visit, filter: Filter) -> Result<Self, Problem> {
        let (store, scope) = (&visit.engine.store, visit.scope().await?);
        let mut by_name = BTreeMap::<String, Vec<Use>>::new();
        for (text, projects) in store.version_census(&scope).await? {
            let (name, version) = text.rsplit_once(' ').unwrap_or_default();
            by_name.entry(name.to_owned()).or_default().push(Use {
                version: version.to_owned(),
                projects,
            });
        }
        let describe = |(name, mut versions): (String, Vec<Use>)| {
            versions.sort_by_cached_key(|it| Reverse(parse_version(&it.version).ok()));
            Software {
                name,
                projects: versions.iter().map(|it| it.projects).sum(),
                versions,
            }
        };
        let mut software: Vec<_> = by_name.into_iter().map(describe).collect();
        software.sort_by_key(|it| (it.name.contains('/'), Reverse(it.projects)));
        let (text, uses) = (filter.q.as_deref().map(str::trim), filter.uses.as_deref());
        let page = store
            .estate::<Versions>(&scope, text, uses, window(filter.from))
            .await?;
        Ok(Self {
            software,
            projects: Paged::new(visit, page),
            filter,
        })
    }

    fn title(&self) -> String {
        "Estate".to_owned()
    }
}
