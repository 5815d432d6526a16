//! Rewrites a JSON Schema into the part that a provider accepts. What is left out is still stated
//! in the prompt, and the reply is checked against the whole.

use crate::config::Protocol;
use serde_json::{Map, Value, json};

/// References are written out in place, so these end a schema that refers to itself.
const DEEPEST: usize = 24;
const MOST_NODES: usize = 2_000;

/// Anthropic refuses a schema with more.
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;

/// `None` if holding a model to that part would rule out answers that the schema asks for.
pub(super) fn narrow(schema: &Value, protocol: Protocol) -> Option<Value> {
    let is_closed = protocol == Protocol::Anthropic;
    let mut walk = Walk { root: schema, is_closed, nodes: 0, optional: 0, unions: 0 };
    let narrowed = walk.node(schema, 0)?;
    (!is_closed || (walk.optional <= MOST_OPTIONAL && walk.unions <= MOST_UNIONS))
        .then_some(narrowed)
}

/// A tool's parameters with a plain object at the top, which both providers insist on.
pub(super) fn parameters(schema: &Value) -> Value {
    let mut fields = schema.as_object().cloned().unwrap_or_default();
    fields.shift_remove("$schema");
    fields.insert("type".into(), "object".into());
    for keyword in ["anyOf", "oneOf", "allOf"] {
        if let Some(rule) = fields.shift_remove(keyword) {
            let said = fields.get("description").and_then(Value::as_str).unwrap_or_default();
            let said = format!("{said}\n{}", json!({keyword: rule}));
            fields.insert("description".into(), said.trim_start().into());
        }
    }
    fields.into()
}

struct Walk<'a> {
    root: &'a Value,
    /// Objects can have only the properties that they list, and values have no bounds.
    is_closed: bool,
    nodes: usize,
    optional: usize,
    unions: usize,
}

impl Walk<'_> {
    fn node(&mut self, node: &Value, depth: usize) -> Option<Value> {
        self.nodes += 1;
        let fields = node.as_object().filter(|_| depth < DEEPEST && self.nodes < MOST_NODES)?;
        let mut narrowed = self.shape(fields, depth + 1)?;
        if let Some(description) = fields.get("description") {
            narrowed["description"] = description.clone();
        }
        Some(narrowed)
    }

    fn shape(&mut self, fields: &Map<String, Value>, depth: usize) -> Option<Value> {
        let mut indirect = ["$ref", "allOf", "anyOf", "oneOf"]
            .into_iter()
            .filter_map(|keyword| Some((keyword, fields.get(keyword)?)));
        if let Some((keyword, value)) = indirect.next() {
            if indirect.next().is_some() || fields.contains_key("properties") {
                return None;
            }
            return match (keyword, value.as_array().map(Vec::as_slice)) {
                ("$ref", _) => {
                    self.node(self.root.pointer(value.as_str()?.strip_prefix('#')?)?, depth)
                }
                ("allOf", Some([only])) => self.node(only, depth),
                ("anyOf" | "oneOf", Some(choices)) => {
                    self.unions += 1;
                    let choices = choices.iter().map(|choice| self.node(choice, depth));
                    Some(json!({"anyOf": choices.collect::<Option<Value>>()?}))
                }
                _ => None,
            };
        }
        let values = fields.get("const").map(|only| json!([only])).or(fields.get("enum").cloned());
        if let Some(values) = values {
            let all = |is: fn(&Value) -> bool| values.as_array().is_some_and(|v| v.iter().all(is));
            if all(Value::is_string) {
                return Some(json!({"type": "string", "enum": values}));
            } else if all(Value::is_number)
                || (self.is_closed && all(|value| !value.is_array() && !value.is_object()))
            {
                return Some(json!({"enum": values}));
            }
        }
        match fields.get("type") {
            Some(Value::Array(kinds)) => {
                self.unions += 1;
                let choices = kinds.iter().map(|kind| self.typed(kind.as_str()?, fields, depth));
                Some(json!({"anyOf": choices.collect::<Option<Value>>()?}))
            }
            Some(kind) => self.typed(kind.as_str()?, fields, depth),
            None if fields.contains_key("properties") => self.typed("object", fields, depth),
            None => None,
        }
    }

    fn typed(&mut self, kind: &str, fields: &Map<String, Value>, depth: usize) -> Option<Value> {
        let mut narrowed = json!({"type": kind});
        let bounds: &[&str] = match kind {
            "object" => return self.object(fields, depth),
            "array" if fields.contains_key("prefixItems") => return None,
            "array" => {
                narrowed["items"] = self.node(fields.get("items")?, depth)?;
                &["minItems", "maxItems"]
            }
            "integer" | "number" => &["minimum", "maximum"],
            _ => &[],
        };
        for (bound, value) in bounds.iter().filter_map(|&bound| Some((bound, fields.get(bound)?))) {
            if !self.is_closed {
                narrowed[bound] = value.clone();
            } else if bound == "minItems" {
                narrowed[bound] = value.as_u64()?.min(1).into();
            }
        }
        Some(narrowed)
    }

    fn object(&mut self, fields: &Map<String, Value>, depth: usize) -> Option<Value> {
        let listed = fields.get("properties")?.as_object().filter(|listed| !listed.is_empty())?;
        let required =
            fields.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let wants_others = fields.get("additionalProperties").is_some_and(|more| *more != false)
            || fields.contains_key("patternProperties")
            || required.iter().any(|name| !listed.contains_key(name.as_str().unwrap_or_default()));
        if wants_others {
            return None;
        }
        self.optional += listed.len().saturating_sub(required.len());
        let properties = listed
            .iter()
            .map(|(name, property)| Some((name.clone(), self.node(property, depth)?)))
            .collect::<Option<Map<_, _>>>()?;
        Some(json!({
            "type": "object", "properties": properties, "required": required, "additionalProperties": false,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_keeps_only_what_the_provider_accepts() {
        let bounded = json!({"type": "array", "minItems": 2, "uniqueItems": true, "items": {"type": "integer", "minimum": 1}});
        let choice = json!({"oneOf": [{"$ref": "#/$defs/a"}, {"type": "null"}], "$defs": {"a": {"const": "x"}}});
        let chosen = json!({"anyOf": [{"type": "string", "enum": ["x"]}, {"type": "null"}]});
        let named = json!({"properties": {"minimum": {"type": "string", "pattern": "a", "description": "d"}}});
        let closed = json!({"type": "object", "properties": {"minimum": {"type": "string", "description": "d"}}, "required": [], "additionalProperties": false});
        for (schema, anthropic, gemini) in [
            (
                bounded,
                json!({"type": "array", "minItems": 1, "items": {"type": "integer"}}),
                json!({"type": "array", "minItems": 2, "items": {"type": "integer", "minimum": 1}}),
            ),
            (choice, chosen.clone(), chosen),
            (named, closed.clone(), closed),
        ] {
            assert_eq!(narrow(&schema, Protocol::Anthropic), Some(anthropic));
            assert_eq!(narrow(&schema, Protocol::Gemini), Some(gemini));
        }
    }

    #[test]
    fn a_schema_is_not_enforced_where_that_would_rule_out_its_answers() {
        let text = json!({"type": "string"});
        let many: Map<_, _> = (0..25).map(|at| (at.to_string(), text.clone())).collect();
        for schema in [
            json!(true),
            json!({"type": "object"}),
            json!({"properties": {"a": text}, "required": ["b"]}),
            json!({"properties": {"a": text}, "additionalProperties": text}),
            json!({"properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}}}),
            json!({"allOf": [{"properties": {"a": text}}, {"properties": {"b": text}}]}),
            json!({"properties": many}),
        ] {
            assert_eq!(narrow(&schema, Protocol::Anthropic), None, "{schema}");
        }
    }

    #[test]
    fn a_choice_at_the_top_of_a_tools_parameters_moves_into_their_description() {
        assert_eq!(
            parameters(&json!({"$schema": "s", "anyOf": [{"required": ["a"]}]})),
            json!({"type": "object", "description": r#"{"anyOf":[{"required":["a"]}]}"#})
        );
    }
}
