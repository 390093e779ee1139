//! Holds the documents to their storage format. The samples came out of test runs, and between them have every field
//! and variant that those stored. A new release adds a file of its own, and changes none.

use landfall_store::Claimant;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Viewer,
    documents::{Identity, Job, Known, Order, Record, RunResult},
    drift::Check,
    history::{Deed, Versions},
    tasks::Task,
};

fn rewritten<T: Serialize + DeserializeOwned>(stored: &Value) -> serde_json::Result<Value> {
    serde_json::to_value(T::deserialize(stored)?)
}

/// New fields may have come, and nothing else may differ.
fn keeps(now: &Value, stored: &Value) -> bool {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => stored
            .iter()
            .all(|(key, stored)| now.get(key).is_some_and(|now| keeps(now, stored))),
        (Value::Array(now), Value::Array(stored)) => {
            now.len() == stored.len()
                && now
                    .iter()
                    .zip(stored)
                    .all(|(now, stored)| keeps(now, stored))
        }
        _ => now == stored,
    }
}

#[test]
fn every_stored_document_is_read_whole() {
    for (number, line) in (1..).zip(include_str!("stored/format-1.jsonl").lines()) {
        let (kind, stored): (String, Value) = serde_json::from_str(line).unwrap();
        let now = match kind.as_str() {
            "Check" => rewritten::<Check>(&stored),
            "Claimant" => rewritten::<Claimant>(&stored),
            "Deed" => rewritten::<Deed>(&stored),
            "Identity" => rewritten::<Identity>(&stored),
            "Job" => rewritten::<Job>(&stored),
            "Known" => rewritten::<Known>(&stored),
            "Order" => rewritten::<Order>(&stored),
            "Record" => rewritten::<Record>(&stored),
            "RunResult" => rewritten::<RunResult>(&stored),
            "Task" => rewritten::<Task>(&stored),
            "Versions" => rewritten::<Versions>(&stored),
            "Viewer" => rewritten::<Viewer>(&stored),
            other => panic!("line {number}: nothing reads a {other}"),
        };
        let now = now.unwrap_or_else(|error| panic!("line {number}: {error}"));
        assert!(keeps(&now, &stored), "line {number} has become {now}");
    }
}
