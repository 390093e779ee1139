//! The leniency that Atlantis shows `--repo-config-json`.

use serde_json::Value;

use crate::suggest;

/// Drops the keys that the schema does not have, and respells those that differ only in case and underscores.
pub(super) fn keep_known_keys(value: &mut Value, schema: &Value, notes: &mut Vec<String>) {
    let plain = |key: &str| key.replace('_', "").to_lowercase();
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => items
            .iter_mut()
            .for_each(|item| keep_known_keys(item, &schema["items"], notes)),
        (Value::Object(map), Some(known)) => {
            for (key, mut value) in std::mem::take(map) {
                if let Some((name, schema)) =
                    known.iter().find(|(name, _)| plain(name) == plain(&key))
                {
                    keep_known_keys(&mut value, schema, notes);
                    map.insert(name.clone(), value);
                } else {
                    let hint = suggest::hint(&key, known.keys().map(String::as_str));
                    notes.push(format!("the unknown key `{key}` is ignored{hint}"));
                }
            }
        }
        (Value::Object(map), None) => {
            map.values_mut()
                .for_each(|value| keep_known_keys(value, &schema["additionalProperties"], notes));
        }
        _ => {}
    }
}
