//! The short forms of control-flow keys: `repeat: 3`, `wait_for: NAME` and `for_each: [a, b]`.

use super::flow::{Repeat, WaitFor};
use super::template::Expression;
use crate::text::excerpt;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;

pub(super) trait Shorthand: DeserializeOwned {
    /// What it is, and on a second line how to write it.
    const EXPECTED: &str;
    /// Whether its long form is keys with values.
    const HAS_KEYS: bool = true;

    /// `None` if `short` is no form of it.
    fn expand(short: &Value) -> Option<Result<Self, String>>;
}

impl Shorthand for Repeat {
    const EXPECTED: &str = "a number of rounds\nwrite a number from 1, or {until: EXPR, max: N}";

    fn expand(short: &Value) -> Option<Result<Repeat, String>> {
        let max = NonZeroU32::deserialize(short).ok().or_else(|| short.as_str()?.parse().ok())?;
        Some(Ok(Repeat { until: None, max }))
    }
}

impl Shorthand for WaitFor {
    const EXPECTED: &str =
        "one event\nwrite its name, or {event: NAME, match: {FIELD: VALUE}, timeout: 1h}";

    fn expand(short: &Value) -> Option<Result<WaitFor, String>> {
        let event = short.as_str()?.to_owned().try_into();
        Some(event.map(|event| WaitFor { event, matching: Default::default(), timeout: None }))
    }
}

/// As the value of `for_each`.
impl Shorthand for Expression {
    const EXPECTED: &str =
        "a list\nwrite one such as [a, b], or an expression such as input.cities or range(3)";
    const HAS_KEYS: bool = false;

    fn expand(short: &Value) -> Option<Result<Expression, String>> {
        match short {
            Value::String(source) => Some(source.clone().try_into()),
            Value::Array(_) => Some(literal(short).and_then(Expression::try_from)),
            _ => None,
        }
    }
}

/// The expression that gives `value`.
fn literal(value: &Value) -> Result<String, String> {
    let is_code = |text: &str| {
        text.contains("{{") || ["input.", "deps."].iter().any(|name| text.starts_with(name))
    };
    Ok(match value {
        Value::Null => "none".into(),
        Value::String(text) if is_code(text) => {
            return Err(format!(
                "`{}` reads like an expression, and the items of a list are taken as written\n\
                 quote the whole list, which makes it an expression: \"[input.first, 'plain text']\"",
                excerpt(text, 40)
            ));
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(literal).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, field)| Ok(format!("{}: {}", Value::from(&**name), literal(field)?)));
            format!("{{ {} }}", fields.collect::<Result<Vec<_>, String>>()?.join(", "))
        }
        scalar => scalar.to_string(),
    })
}

struct Either<T>(PhantomData<T>);

impl<T: Shorthand> Either<T> {
    fn short<E: de::Error>(short: impl Into<Value>) -> Result<Option<T>, E> {
        let short = short.into();
        let misfit = || {
            let found = short.as_str().map_or_else(|| short.to_string(), str::to_owned);
            Err(format!("`{}` is not {}", excerpt(&found, 40), T::EXPECTED))
        };
        T::expand(&short).unwrap_or_else(misfit).map(Some).map_err(E::custom)
    }
}

impl<'de, T: Shorthand> Visitor<'de> for Either<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Option<T>, E> {
        Self::short(number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<T>, E> {
        Self::short(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Option<T>, A::Error> {
        Self::short(Value::deserialize(SeqAccessDeserializer::new(items))?)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Option<T>, A::Error> {
        match T::HAS_KEYS {
            true => T::deserialize(MapAccessDeserializer::new(entries)).map(Some),
            false => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }
}

pub(super) fn either<'de, D: Deserializer<'de>, T: Shorthand>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    deserializer.deserialize_any(Either(PhantomData))
}
