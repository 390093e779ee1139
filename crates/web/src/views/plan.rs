use askama::Template;
use landfall_core::outcome::Action;
use landfall_engine::queries::Page;
use landfall_runner::{
    listing::{self, Change},
    without_colours, without_terragrunt_prefix,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    parts::*,
    run::{Facts, Log},
};
use crate::{
    Problem, jobs,
    site::{View, Visit},
};

const PAGE: usize = 500;

/// Beyond this many, only what destroys something is unfolded.
const FEW: usize = 20;

/// A plan's changes, destroys first, as Terraform printed them: without sensitive values.
#[derive(Serialize, JsonSchema, Template)]
#[template(path = "plan.html")]
pub struct Plan {
    run: Facts,
    changes: Paged<Change>,
    /// The log is too long to be read whole, so changes may be missing.
    incomplete: bool,
    #[serde(skip)]
    which: Which,
}

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    id: String,
    /// Text in a change's address or attributes.
    q: Option<String>,
    /// The `next` of the page before.
    from: Option<u32>,
}

impl Plan {
    fn groups(&self) -> Vec<&[Change]> {
        self.changes
            .items
            .chunk_by(|a, b| a.effect == b.effect)
            .collect()
    }

    fn unfolds(&self, change: &Change) -> bool {
        self.changes.items.len() <= FEW || change.effect <= Action::Replace
    }
}

fn class(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn mentions(change: &Change, text: &str) -> bool {
    let values = change.lines.iter().flat_map(|line| {
        [&line.text]
            .into_iter()
            .chain(&line.before)
            .chain(&line.after)
    });
    [&change.address]
        .into_iter()
        .chain(values)
        .any(|part| part.to_lowercase().contains(text))
}

impl View for Plan {
    type Parameters = Which;

    async fn load(visit: &Visit, which: Which) -> Result<Self, Problem> {
        let id = which.id.parse().map_err(|_| jobs::missing())?;
        let run = Facts::find(visit, id).await?.filter(|run| run.has_plan);
        let mut run = run.ok_or_else(|| Problem::not_found("this run has made no plan"))?;
        run.shows_plan = true;
        let log = Log::read(&visit.engine, id, 0).await?;
        if log.text.is_empty() {
            return Err(jobs::missing());
        }
        let incomplete = log.cut;
        let wanted = which.q.as_deref().map(|text| text.trim().to_lowercase());
        let found = visit.engine.queries().run(id).await?;
        let result = found.and_then(|it| it.run.result);
        let read = move || {
            let summary = result.as_ref().and_then(|it| it.conclusion.summary());
            let mut changes = listing::changes(
                summary.map_or(&[], |it| &it.changes),
                without_colours(&log.text)
                    .lines()
                    .map(without_terragrunt_prefix),
            );
            changes.retain(|change| wanted.as_ref().is_none_or(|text| mentions(change, text)));
            changes
        };
        let changes = tokio::task::spawn_blocking(read)
            .await
            .map_err(anyhow::Error::from)?;
        let from = which.from.unwrap_or(0) as usize;
        let next = (changes.len() > from + PAGE).then_some((from + PAGE) as i64);
        let page = Page {
            items: changes
                .into_iter()
                .skip(from)
                .take(PAGE)
                .collect::<Vec<_>>(),
            next,
        };
        Ok(Self {
            run,
            changes: Paged::new(visit, page),
            incomplete,
            which,
        })
    }

    fn title(&self) -> String {
        self.run.title()
    }
}
