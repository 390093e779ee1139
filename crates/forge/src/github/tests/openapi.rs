//! Holds a call and its answer against GitHub's OpenAPI description.

use std::sync::LazyLock;

use landfall_testbed::hub::{APP_SLUG, Call, TOKEN};
use serde_json::{Value, json};

use super::{Fixture, published};
use crate::Forge;

static DESCRIPTION: LazyLock<Value> =
    LazyLock::new(|| published("openapi/generated/ghes-3.19.json"));

/// Parameters whose values may hold slashes.
const WIDE: [&str; 3] = ["{ref}", "{path}", "{branch}"];

pub fn check(call: &Call) -> Result<(), String> {
    // Enterprise Server has no stacks, and the address by number that a redirect gives is not described.
    if call.path == "/graphql"
        || call.path.contains("/merge-async")
        || call.path.starts_with("/repositories/")
    {
        return Ok(());
    }
    conform(call).map_err(|mistake| format!("{} {}: {mistake}", call.method, call.path))
}

fn conform(call: &Call) -> Result<(), String> {
    let operations = entries(&DESCRIPTION["paths"]).filter_map(|(path, methods)| {
        let template: Vec<_> = path.split('/').skip(1).collect();
        if !fits(&template, &call.segments) {
            return None;
        }
        let operation = methods.get(call.method.to_lowercase())?;
        Some((
            template
                .iter()
                .filter(|part| !part.starts_with('{'))
                .count(),
            operation,
        ))
    });
    let (_, operation) = operations
        .max_by_key(|(literals, _)| *literals)
        .ok_or("no such operation")?;

    for (name, value) in &call.query {
        let parameter = items(&operation["parameters"])
            .map(resolve)
            .find(|it| it["name"] == *name);
        let parameter = parameter.ok_or(format!("no parameter {name}"))?;
        validate(
            &value.parse::<i64>().map_or(json!(value), Value::from),
            &parameter["schema"],
            name,
        )?;
    }
    let request = &operation["requestBody"]["content"]["application/json"]["schema"];
    if let Some((name, _)) =
        entries(&call.body).find(|(name, _)| request["properties"].get(name).is_none())
    {
        return Err(format!("no field {name}"));
    }
    if call.answer.status >= 300 {
        return Ok(());
    }
    validate(&call.body, request, "request")?;
    let response = operation["responses"]
        .get(call.answer.status.to_string())
        .ok_or("no such status")?;
    validate(
        &call.answer.body,
        &resolve(response)["content"]["application/json"]["schema"],
        "answer",
    )
}

fn fits(template: &[&str], path: &[String]) -> bool {
    match (template, path) {
        ([], []) => true,
        ([first, rest @ ..], [segment, others @ ..])
            if first == segment || first.starts_with('{') =>
        {
            fits(rest, others) || WIDE.contains(first) && fits(template, others)
        }
        _ => false,
    }
}

fn validate(value: &Value, schema: &Value, place: &str) -> Result<(), String> {
    let schema = resolve(schema);
    if value.is_null() && schema["nullable"] == true {
        return Ok(());
    }
    items(&schema["allOf"]).try_for_each(|part| validate(value, part, place))?;
    let choices = items(&schema["anyOf"]).chain(items(&schema["oneOf"]));
    choices
        .map(|choice| validate(value, choice, place))
        .reduce(Result::or)
        .transpose()?;
    let has_type = match schema["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    };
    if !has_type
        || schema["enum"]
            .as_array()
            .is_some_and(|allowed| !allowed.contains(value))
    {
        return Err(format!("{place} cannot be {value}"));
    }
    if let Some(name) = items(&schema["required"])
        .filter_map(Value::as_str)
        .find(|name| value.get(name).is_none())
    {
        return Err(format!("{place} lacks {name}"));
    }
    entries(value).try_for_each(|(name, field)| {
        validate(
            field,
            &schema["properties"][name],
            &format!("{place}.{name}"),
        )
    })?;
    items(value).try_for_each(|item| validate(item, &schema["items"], place))
}

fn resolve(node: &Value) -> &Value {
    node["$ref"].as_str().map_or(node, |target| {
        resolve(DESCRIPTION.pointer(&target[1..]).unwrap())
    })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[tokio::test]
async fn the_check_finds_a_wrong_route_parameter_request_or_answer() {
    let hub = Fixture::new();
    hub.client().comment(&hub.pull, "hello").await.unwrap();
    let sound = hub.state().calls[0].clone();
    let spoilt = |spoil: fn(&mut Call)| {
        let mut call = sound.clone();
        spoil(&mut call);
        conform(&call).unwrap_err()
    };
    assert_eq!(
        spoilt(|call| call.segments.push("more".into())),
        "no such operation"
    );
    assert_eq!(
        spoilt(|call| drop(call.query.insert("page".into(), "1".into()))),
        "no parameter page"
    );
    assert_eq!(
        spoilt(|call| call.body = json!({"text": "hello"})),
        "no field text"
    );
    assert_eq!(spoilt(|call| call.body = json!({})), "request lacks body");
    assert_eq!(
        spoilt(|call| call.answer.body["user"]["id"] = json!("1")),
        "answer.user.id cannot be \"1\""
    );
}

#[tokio::test]
async fn the_routes_that_only_atlantis_calls_conform_too() {
    let hub = Fixture::new();
    let client = hub.trusting();
    for path in [
        "repos/acme/infra/pulls/1/files",
        "repos/acme/infra/contents/README.md",
        &format!("apps/{APP_SLUG}"),
    ] {
        let request = client
            .get(format!("https://{}/api/v3/{path}", hub.hostname))
            .basic_auth("bot", Some(TOKEN));
        assert_eq!(request.send().await.unwrap().status(), 200, "{path}");
    }
}
