//! Reads a [`Yaml`] tree into any serde type, as its writer meant it, and reports every error.
//!
//! serde stops at the first error, so [`read`] takes the offending value out and tries again.

use super::diagnostic::{Diagnostic, Source, Span};
use super::values::truth;
use super::yaml::{Kind, Yaml};
use crate::text::{excerpt, suggestion};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use std::fmt;

/// Bounds the retries, which cost the item's size each.
const ERRORS_PER_ITEM: usize = 100;

/// Reads what it can. Afterwards `yaml` holds only the parts that were understood.
pub fn read<T: DeserializeOwned>(
    yaml: &mut Yaml,
    source: &Source,
    errors: &mut Vec<Diagnostic>,
) -> Option<T> {
    let mut removed = Vec::new();
    while removed.len() < ERRORS_PER_ITEM {
        let error = match Reader(yaml).read(std::marker::PhantomData) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        let (address, span) = error.at?;
        if !error.missing.is_some_and(|key| removed.iter().any(|gone| gone == key)) {
            errors.push(source.locate(span).error(error.message).help(error.help));
        }
        removed.push(yaml.remove(address)?);
    }
    None
}

#[derive(Debug, Default)]
pub struct Error {
    message: String,
    help: String,
    missing: Option<&'static str>,
    at: Option<(*const Yaml, Span)>,
}

impl Error {
    fn new(message: String, help: impl Into<String>) -> Error {
        Error { message, help: help.into(), ..Error::default() }
    }

    fn at(mut self, yaml: &Yaml) -> Error {
        self.at.get_or_insert((yaml, yaml.span));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    /// Our value types put the fix on a second line.
    fn custom<T: fmt::Display>(message: T) -> Error {
        let message = message.to_string();
        let (message, help) = message.split_once('\n').unwrap_or((&message, "correct this value"));
        Error::new(message.to_owned(), help)
    }

    fn missing_field(key: &'static str) -> Error {
        Error {
            missing: Some(key),
            ..Error::new(format!("missing key `{key}`"), format!("add `{key}:`"))
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Error {
        Error::new(format!("unknown key `{key}`"), suggestion(key, known.iter().copied()))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Error {
        Error::new(format!("unknown value `{name}`"), suggestion(name, known.iter().copied()))
    }

    fn invalid_value(found: de::Unexpected, _: &dyn de::Expected) -> Error {
        Error::new(format!("{found} is out of range"), "write a whole number from 1 to 4294967295")
    }
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a Yaml);

impl<'a> Reader<'a> {
    fn read<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| error.at(self.0))
    }

    fn mismatch(self, expected: &str) -> Error {
        let found = match &self.0.kind {
            Kind::Null => "nothing".to_owned(),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) => "a map".to_owned(),
            Kind::Text(text) | Kind::Typed(_, text) => format!("`{}`", excerpt(text, 40)),
        };
        let help = match (&self.0.kind, expected) {
            (Kind::Map(_), "text") => "quote text that holds `: ` or begins with `{`".to_owned(),
            _ => format!("write {expected} here"),
        };
        Error::new(format!("expected {expected}, found {found}"), help)
    }

    fn text(self) -> Result<&'a str, Error> {
        self.0.text().ok_or_else(|| self.mismatch("text"))
    }

    fn number<N: std::str::FromStr>(self, expected: &str) -> Result<N, Error> {
        let text = match &self.0.kind {
            Kind::Typed(value, _) => value.to_string().trim_end_matches(".0").to_owned(),
            _ => self.0.text().unwrap_or_default().trim().to_owned(),
        };
        text.parse().map_err(|_| self.mismatch(expected))
    }
}

/// Hands serde the children of a list or map, and notes which of them an error came from.
struct Children<'a, I> {
    rest: I,
    value: Option<&'a Yaml>,
}

impl<'a, I: Iterator<Item = &'a Yaml>> de::SeqAccess<'a> for Children<'a, I> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.rest.next().map(|item| Reader(item).read(seed)).transpose()
    }
}

impl<'a, I: Iterator<Item = &'a (Yaml, Yaml)>> de::MapAccess<'a> for Children<'a, I> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        Reader(key).read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        Reader(self.value.take().expect("serde asks for a key first")).read(seed)
    }
}

fn children<'a, I>(rest: I) -> Children<'a, I> {
    Children { rest, value: None }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::Null => visitor.visit_unit(),
            Kind::Text(text) => visitor.visit_str(text),
            Kind::Typed(value, _) => value.deserialize_any(visitor).map_err(de::Error::custom),
            Kind::List(items) => visitor.visit_seq(children(items.iter())),
            Kind::Map(entries) => visitor.visit_map(children(entries.iter())),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(
            self.0.text().and_then(truth).ok_or_else(|| self.mismatch("`true` or `false`"))?,
        )
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.number("a whole number, zero or more")?)
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = Some(self.number::<f64>("a number")?).filter(|number| number.is_finite());
        visitor.visit_f64(number.ok_or_else(|| self.mismatch("a number"))?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(children(self.0.items()))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.kind {
            Kind::Map(_) | Kind::Null => visitor.visit_map(children(self.0.entries())),
            _ => Err(self.mismatch("keys with values")),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if let Kind::Map(entries) = &self.0.kind {
            for (key, _) in entries {
                let name = Reader(key).text().map_err(|error| error.at(key))?;
                if !keys.contains(&name) {
                    return Err(<Error as de::Error>::unknown_field(name, keys).at(key));
                }
            }
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct ignored_any
    }
}
