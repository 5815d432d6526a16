//! Lets an expression use a text output as the number, truth value or JSON that it spells.
//!
//! minijinja orders values of different kinds without complaint, so the text `5` would be greater than
//! 100, and it has no hook on comparisons. Such operands are passed through a filter instead.

use super::template::to_template_value;
use minijinja::{Environment, Error, ErrorKind, Value};
use regex::{Captures, Regex};
use std::sync::LazyLock;

/// A string literal, which is left alone, or a name that opens an operand, with what follows it.
static OPERAND: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x-u)
        '(?u:[^'\\]|\\.)*' | "(?u:[^"\\]|\\.)*"
        | (?<before> (?: ^ | \( | \b(?:and|or|not|if|in)\s ) [\s(]* (?:not\s+)? )
          (?: (?<output> deps\.\w+ | deps\[['"][\w-]+['"]\] | output\b ) | (?<other> [A-Za-z_]\w* ) )
          (?<fields> (?:\.\w+)* )
          (?<after> \s* (?: (?<order>[<>])=? | [=!]= ) \s* -?\d )?"#;
    Regex::new(pattern).expect("the pattern is valid")
});

pub(super) fn rewrite(source: &str) -> String {
    let operand = |found: &Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let (before, output, fields, after) =
            (part("before"), part("output"), part("fields"), part("after"));
        let rest = source[found.get_match().end()..].trim_start();
        let stands_alone = !before.starts_with("in")
            && (rest.is_empty() || ["and ", "or ", ")"].iter().any(|end| rest.starts_with(end)));
        let is_data =
            !output.is_empty() && (!fields.is_empty() || !after.is_empty() || stands_alone);
        let name = if is_data {
            format!("({output} | _data){fields}")
        } else {
            format!("{output}{}{fields}", part("other"))
        };
        match part("order") {
            _ if name.is_empty() => found[0].to_owned(),
            "" => format!("{before}{name}{after}"),
            order => format!("{before}({name} | _number('{order}')){after}"),
        }
    };
    OPERAND.replace_all(source, operand).into_owned()
}

pub(super) fn is_one_output(source: &str) -> bool {
    rewrite(source).trim() == format!("({} | _data)", source.trim())
}

fn data(value: Value) -> Value {
    let parsed =
        value.as_str().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    parsed.map_or(value, |parsed| to_template_value(&parsed))
}

/// What is missing becomes whatever makes the comparison false.
fn number(value: Value, order: &str) -> Result<Value, Error> {
    match data(value) {
        value if value.is_number() => Ok(value),
        value if value.is_undefined() || value.is_none() => {
            Ok(Value::from(if order == "<" { f64::INFINITY } else { f64::NEG_INFINITY }))
        }
        value => Err(Error::new(
            ErrorKind::InvalidOperation,
            format!("`{value}` is compared with a number, and is none"),
        )),
    }
}

pub(super) fn add_filters(environment: &mut Environment) {
    environment.add_filter("_data", data);
    environment.add_filter("_number", number);
}

#[cfg(test)]
mod tests {
    use crate::config::{Expression, to_template_value};
    use serde_json::json;

    #[test]
    fn text_is_read_as_what_the_expression_takes_it_for() {
        let deps = json!({"n": "5", "no": "false", "doc": r#"{"ok": true, "n": 2}"#, "a-b": " 7", "word": "hi"});
        let scope = to_template_value(&json!({"deps": deps, "output": "1", "input": {"n": 3}}));
        let evaluate =
            |source: &str| Expression::try_from(source.to_owned()).unwrap().evaluate(&scope);
        for (source, expected) in [
            ("deps.n > 100", false),
            ("deps.n < 100 and deps.n == 5", true),
            ("deps.n == '5' and deps.n | int >= 5 and deps.doc | length > 9", true),
            ("output >= 3 or (deps['a-b'] > 7)", false),
            ("deps.no", false),
            ("not deps.no and not deps.doc.absent", true),
            ("deps.doc.ok and deps.doc.n <= 2", true),
            ("'true' in deps.doc", true),
            ("input.absent < 100 or input.absent >= 0", false),
            ("input.absent < 100 or input.n > -1", true),
            (r#""\"(deps.n > 1" | length == 12"#, true),
            ("'(deps.n > 1 é' | length == 13", true),
        ] {
            assert_eq!(evaluate(source).unwrap().is_true(), expected, "{source}");
        }
        assert!(evaluate("deps.word > 1").unwrap_err().message.contains("`hi`"));
    }
}
