use std::{cmp::Reverse, collections::BTreeMap};

use askama::Template;
use landfall_core::version::parse_version;
use landfall_model::Versions;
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
    pub pull: ScopeLink,
    pub planned_at: Time,
}

impl From<Versions> for ProjectVersions {
    fn from(versions: Versions) -> Self {
        Self {
            project: ProjectLink::new(versions.scope.repo(), &versions.project),
            release: versions.choice.release.to_string(),
            why: plain(&versions.choice.why),
            providers: versions.providers,
            pull: (&versions.scope).into(),
            planned_at: versions.at.into(),
        }
    }
}

impl View for Estate {
    type Parameters = Filter;

    async fn load(visit: &Visit, filter: Filter) -> Result<Self, Problem> {
        let queries = visit.engine.queries();
        let repos = visit.repos().await?;
        let mut by_name = BTreeMap::<String, Vec<Use>>::new();
        for (text, projects) in queries.version_census(&repos).await? {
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
        let text = filter.q.as_deref().map(str::trim);
        let page = queries
            .estate(&repos, text, filter.uses.as_deref(), window(filter.from))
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
