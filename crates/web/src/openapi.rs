//! The OpenAPI document, made from the types that the routes take and give.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::site::{Action, View};

pub struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

fn inline<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn reply(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}

fn operation<P: JsonSchema>(path: &str, summary: &Value, mut responses: Value) -> Value {
    let schema = inline::<P>();
    let describe = |(name, property): (&String, &Value)| {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let place = if path.contains(&format!("{{{name}}}")) {
            "path"
        } else {
            "query"
        };
        json!({"name": name, "in": place, "required": is_required, "schema": property})
    };
    let parameters: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(describe)
        .collect();
    let problem = json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    responses["default"] = reply("Why the request was not served.", problem);
    json!({"summary": summary, "parameters": parameters, "responses": responses})
}

impl Document {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            schemas: settings.for_serialize().into_generator(),
            paths: Map::new(),
        }
    }

    pub fn add_view<V: View>(&mut self, path: &str) {
        let responses = json!({"200": reply("What the page shows.", self.schemas.subschema_for::<V>().to_value())});
        let get = operation::<V::Parameters>(path, &inline::<V>()["description"], responses);
        self.paths.insert(path.to_owned(), json!({"get": get}));
    }

    pub fn add_action<A: Action>(&mut self, path: &str) {
        let post = operation::<A>(
            path,
            &inline::<A>()["description"],
            json!({"204": {"description": "It is done."}}),
        );
        self.paths.insert(path.to_owned(), json!({"post": post}));
    }

    pub fn finish(mut self, server: &str) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Landfall", "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": server}],
            "security": [{"token": []}, {"session": []}, {"password": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {
                    "token": {"type": "apiKey", "in": "header", "name": "X-Atlantis-Token"},
                    "session": {"type": "apiKey", "in": "cookie", "name": crate::auth::SESSION_COOKIE},
                    "password": {"type": "http", "scheme": "basic"},
                },
            },
        })
    }
}
