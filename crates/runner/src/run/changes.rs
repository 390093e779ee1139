//! A plan's changes, reduced to digests so that no value is kept.

use std::{collections::BTreeMap, io::BufReader};

use landfall_core::outcome::{Change, PlanChanges};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Run;
use crate::{End, disk};

#[derive(Deserialize)]
struct Plan {
    /// Tells a plan from other JSON.
    #[serde(rename = "format_version")]
    _format_version: String,
    #[serde(default)]
    resource_changes: Vec<Resource>,
    #[serde(default)]
    resource_drift: Vec<Resource>,
    #[serde(default)]
    output_changes: BTreeMap<String, Value>,
    #[serde(default)]
    variables: BTreeMap<String, Value>,
}

impl Plan {
    /// `records_drift` says that the text lists drift, and has changes to apply.
    fn into_changes(self, records_drift: bool) -> PlanChanges {
        let mut by_address = BTreeMap::new();
        // Only a `-refresh-only` plan applies drift, and it lists no resource changes, not even empty ones.
        if records_drift && self.resource_changes.is_empty() {
            for (address, change) in self.resource_drift.into_iter().filter_map(|it| it.0) {
                let action = "refresh".to_owned();
                by_address.insert(address, Change { action, ..change });
            }
        }
        by_address.extend(self.resource_changes.into_iter().filter_map(|it| it.0));
        for (name, change) in &self.output_changes {
            if let Some(change) = reduce(change, None) {
                by_address.insert(format!("output.{name}"), change);
            }
        }
        let has_variables = !self.variables.is_empty();
        let variables = has_variables.then(|| disk::sha256(json!(self.variables).to_string()));
        PlanChanges {
            by_address,
            variables,
        }
    }
}

/// Reduced as it is read, so that only one resource's values are in memory.
#[derive(Deserialize)]
#[serde(from = "ResourceChange")]
struct Resource(Option<(String, Change)>);

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    change: Value,
}

impl From<ResourceChange> for Resource {
    fn from(resource: ResourceChange) -> Self {
        let address = match resource.deposed {
            Some(key) => format!("{} (deposed object {key})", resource.address),
            None => resource.address,
        };
        Self(reduce(&resource.change, resource.previous_address).map(|change| (address, change)))
    }
}

fn reduce(change: &Value, moved_from: Option<String>) -> Option<Change> {
    let actions: Vec<_> = change["actions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    let does_nothing =
        actions == ["no-op"] && moved_from.is_none() && change["importing"].is_null();
    (!does_nothing).then(|| Change {
        action: actions.join("-"),
        digest: disk::sha256(format!("{moved_from:?}{change}")),
    })
}

impl Run<'_> {
    /// `None` when the workflow leaves no plan that can be read.
    pub(super) async fn changes(&mut self) -> Result<Option<PlanChanges>, End> {
        let by_script = self.has_run_script.then(|| self.place.show_file.clone());
        if let Some(path) = self.plan_json.clone().or(by_script)
            && let Some(changes) = self.read_changes(path).await?
        {
            return Ok(Some(changes));
        }

        let comment = std::mem::take(&mut self.output);
        let written = self.write_plan_json().await;
        self.output = comment;
        match written {
            Ok(path) => self.read_changes(path).await,
            Err(End::Failed { .. }) => Ok(None),
            Err(end) => Err(end),
        }
    }

    async fn read_changes(&self, path: std::path::PathBuf) -> Result<Option<PlanChanges>, End> {
        let summary = self.report.summary.as_ref();
        let records_drift = summary.is_some_and(|plan| plan.has_changes && plan.changed_outside);
        let read = move || {
            let plan: Plan =
                serde_json::from_reader(BufReader::new(disk::open(&path).ok()?)).ok()?;
            Some(plan.into_changes(records_drift))
        };
        let mut changes = self.with_files(move |_| Ok(read())).await?;
        if let Some(PlanChanges { by_address, .. }) = &mut changes {
            let masked = |(address, change): (String, _)| {
                (self.session.mask.apply(&address).into_owned(), change)
            };
            *by_address = std::mem::take(by_address).into_iter().map(masked).collect();
        }
        Ok(changes)
    }
}
