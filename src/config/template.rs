//! Templates and expressions. Values are data: they are never evaluated in their turn.

use super::diagnostic::{Cursor, Diagnostic};
use super::operands;
use super::values::Id;
use crate::failure::{Code, Result};
use crate::limits;
use crate::text::{excerpt, suggestion};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

fn environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(true);
    // As JSON, which the next program can read, rather than in Python's notation.
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Bool
        | ValueKind::None
        | ValueKind::Seq
        | ValueKind::Map
        | ValueKind::Iterable => {
            let json = serde_json::to_string(value).map_err(|error| {
                minijinja::Error::new(ErrorKind::BadSerialization, error.to_string())
            })?;
            Ok(out.write_str(&json)?)
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the default delimiters"));
    environment.set_fuel(Some(5_000_000));
    operands::add_filters(&mut environment);
    environment
}

static STRICT: LazyLock<Environment> = LazyLock::new(|| environment(UndefinedBehavior::Strict));
/// For conditions, where a missing field is false.
static LENIENT: LazyLock<Environment> = LazyLock::new(|| environment(UndefinedBehavior::Chainable));

pub fn to_template_value(value: &impl Serialize) -> Value {
    Value::from(Serde(value))
}

fn describe(error: &minijinja::Error, source: &str) -> String {
    let mut text = error.kind().to_string();
    text.extend(error.detail().map(|detail| format!(": {}", excerpt(detail, 200))));
    // An expression is run in a rewritten form, to which the range belongs.
    let is_as_written = error.template_source().is_none_or(|ran| ran == source);
    let part = error.range().filter(|_| is_as_written).and_then(|range| source.get(range));
    text.extend(part.map(|part| format!(", at `{}`", excerpt(part, 60))));
    text
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(String);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Template, String> {
        let template = Template(source);
        if !template.is_plain()
            && let Err(error) = STRICT.template_from_str(&template.0)
        {
            return Err(format!(
                "this template does not parse: {}\nclose each `{{{{ }}}}` and `{{% %}}`; put literal braces between {{% raw %}} and {{% endraw %}}",
                describe(&error, &template.0)
            ));
        }
        Ok(template)
    }
}

/// Text with no tag is taken as it is, so a shell's `${#name}` opens no comment.
fn is_plain(source: &str) -> bool {
    !source.contains("{{") && !source.contains("{%")
}

#[derive(Default)]
struct Bounded {
    bytes: Vec<u8>,
    offered: usize,
}

impl std::io::Write for Bounded {
    fn write(&mut self, more: &[u8]) -> std::io::Result<usize> {
        self.offered += more.len();
        if self.offered > limits::TEMPLATE_BYTES {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub struct CompiledTemplate<'a> {
    source: &'a str,
    code: Option<minijinja::Template<'a, 'a>>,
    /// If it is one whole `{{ expression }}`.
    whole: Option<minijinja::Expression<'a, 'a>>,
}

impl<'a> CompiledTemplate<'a> {
    pub fn new(source: &'a str) -> Result<CompiledTemplate<'a>> {
        let code = (!is_plain(source))
            .then(|| STRICT.template_from_str(source))
            .transpose()
            .map_err(|error| failure(&error, source))?;
        let inner = source
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .filter(|inner| !inner.contains("{{"));
        Ok(CompiledTemplate {
            source,
            code,
            whole: inner.and_then(|inner| STRICT.compile_expression(inner).ok()),
        })
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.code.is_some() && self.source.contains(name)
    }

    /// The names that it reads.
    pub fn names(&self) -> std::collections::HashSet<String> {
        self.code.as_ref().map(|code| code.undeclared_variables(false)).unwrap_or_default()
    }

    pub fn render(&self, scope: &Value) -> Result<String> {
        let Some(code) = &self.code else { return Ok(self.source.to_owned()) };
        if !self.source.contains("{%") {
            return code.render(scope.clone()).map_err(|error| failure(&error, self.source));
        }
        // Fuel bounds a loop's turns, and not what each of them writes.
        let mut text = Bounded::default();
        let rendered = code.render_captured_to(scope.clone(), &mut text);
        limits::check_size("the template's text so far", text.offered, limits::TEMPLATE_BYTES)?;
        rendered.map_err(|error| failure(&error, self.source))?;
        Ok(String::from_utf8(text.bytes).expect("minijinja writes whole strings"))
    }

    /// As `render`, but one whole `{{ expression }}` keeps its type.
    pub fn evaluate(&self, scope: &Value) -> Result<Value> {
        match self.whole.as_ref().and_then(|whole| whole.eval(scope.clone()).ok()) {
            Some(value) if !value.is_undefined() => Ok(value),
            _ => self.render(scope).map(Value::from),
        }
    }
}

fn failure(error: &minijinja::Error, source: &str) -> crate::failure::Failure {
    Code::TemplateError.because(format!(
        "{}, in the template `{}`",
        describe(error, source),
        excerpt(source, 80)
    ))
}

pub struct CompiledExpression<'a>(&'a str, minijinja::Expression<'a, 'a>);

impl CompiledExpression<'_> {
    pub fn source(&self) -> &str {
        self.0
    }

    pub fn evaluate(&self, scope: &Value) -> Result<Value> {
        self.1.eval(scope.clone()).map_err(|error| failure(&error, self.0))
    }

    /// As a condition, which does not hold if it reckons with something that is missing or `none`.
    pub fn holds(&self, scope: &Value) -> Result<bool> {
        match self.1.eval(scope.clone()) {
            Err(error) if is_for_want_of_a_value(&error) => Ok(false),
            outcome => {
                outcome.map(|value| value.is_true()).map_err(|error| failure(&error, self.0))
            }
        }
    }
}

/// minijinja tells an operand's kind only in its message.
fn is_for_want_of_a_value(error: &minijinja::Error) -> bool {
    static KIND: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r"^[^`]* (?:types?|types [a-z]+ and) (?:undefined|none)")
            .expect("a fixed pattern")
    });
    error.kind() == ErrorKind::InvalidOperation
        && error.detail().is_some_and(|detail| KIND.is_match(detail))
}

/// The names that a template may use.
pub struct Scope<'a> {
    pub names: &'a [&'a str],
    /// What `deps` holds, where that is known.
    pub deps: Option<&'a [Id]>,
}

impl Template {
    /// If this is plain text that reads like an expression without its braces: one like it.
    pub(super) fn meant_expression(&self) -> Option<&str> {
        static PATH: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new(r"(?-u)\b(?:input|deps)[.\[][\w.\[\]']+|^(?:goal|input)$")
                .expect("a fixed pattern")
        });
        let path = PATH.find(&self.0).map(|found| found.as_str());
        path.or(self.0.contains('{').then_some("input.customer")).filter(|_| self.is_plain())
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn is_plain(&self) -> bool {
        is_plain(&self.0)
    }

    pub fn render(&self, scope: &Value) -> Result<String> {
        CompiledTemplate::new(&self.0)?.render(scope)
    }

    pub fn evaluate(&self, scope: &Value) -> Result<Value> {
        CompiledTemplate::new(&self.0)?.evaluate(scope)
    }

    /// minijinja finds these only when it renders them.
    fn unknown_filters(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('|').take(200).filter_map(|(at, _)| {
            let name = self.0[at + 1..]
                .trim_start()
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()?;
            let is_unknown = STRICT
                .render_str(&format!("{{{{ none | {name} }}}}"), ())
                .is_err_and(|error| error.kind() == ErrorKind::UnknownFilter);
            // In plain text or in a string, a second bar would do no harm.
            (is_unknown
                && STRICT
                    .template_from_str(&format!("{}|{}", &self.0[..at], &self.0[at..]))
                    .is_err())
            .then_some(name)
        })
    }

    /// Reports the names that are sure to be undefined when the template is rendered.
    pub(super) fn check(&self, scope: &Scope, at: Cursor, errors: &mut Vec<Diagnostic>) {
        if self.is_plain() {
            return;
        }
        let Ok(template) = STRICT.template_from_str(&self.0) else { return };
        let unknown = self.unknown_filters().map(|name| {
            at.error(format!("unknown filter `{name}`"))
                .help("use one of minijinja's built-in filters")
        });
        let mut faults: Vec<_> = unknown.collect();
        for path in template.undeclared_variables(true) {
            let mut parts = path.split('.');
            let (name, field) = (parts.next().unwrap_or_default(), parts.next());
            if let ("deps", Some(field), Some(deps)) = (name, field, scope.deps) {
                if let Some(dashed) = deps.iter().find(|id| id.starts_with(&format!("{field}-")))
                    && self.0.contains(&format!("deps.{dashed}"))
                {
                    let error = at.error(format!("`deps.{dashed}` reads as a subtraction"));
                    return errors.push(error.help(format!("write deps['{dashed}']")));
                }
                if !deps.iter().any(|id| **id == *field) {
                    let error = at.error(format!("`deps.{field}` is not a dependency here"));
                    faults.push(error.help(suggestion(field, deps.iter().map(|id| &**id))));
                }
            } else if !scope.names.contains(&name)
                && STRICT.globals().all(|global| global.0 != name)
            {
                faults.push(at.location().unknown(
                    "template name",
                    name,
                    scope.names.iter().copied(),
                ));
            }
        }
        errors.append(&mut faults);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(String);

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(source: String) -> Result<Expression, String> {
        // Braces are not needed, but they are what a template's writer is used to.
        let inner = source
            .trim()
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .filter(|inner| !inner.contains("{{"));
        let source = inner.map_or(source.clone(), |inner| inner.trim().to_owned());
        if let Err(error) = LENIENT.compile_expression(&source) {
            let error = describe(&error, &source);
            return Err(format!(
                "this expression does not parse: {error}\nwrite it without braces, as in input.level == 'high'"
            ));
        }
        Ok(Expression(source))
    }
}

impl Expression {
    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn compile(&self) -> Result<CompiledExpression<'_>> {
        LENIENT
            .compile_expression_owned(operands::rewrite(&self.0))
            .map(|code| CompiledExpression(&self.0, code))
            .map_err(|error| failure(&error, &self.0))
    }

    pub fn evaluate(&self, scope: &Value) -> Result<Value> {
        self.compile()?.evaluate(scope)
    }

    /// As `evaluate`, but a text output that is the whole expression is not read as JSON.
    pub fn evaluate_leaving_text(&self, scope: &Value) -> Result<Value> {
        if !operands::is_one_output(&self.0) {
            return self.evaluate(scope);
        }
        let value = LENIENT.compile_expression(&self.0).and_then(|code| code.eval(scope.clone()));
        value.map_err(|error| failure(&error, &self.0))
    }

    pub fn holds(&self, scope: &Value) -> Result<bool> {
        self.compile()?.holds(scope)
    }

    pub(super) fn check(&self, names: &[&str], at: Cursor, errors: &mut Vec<Diagnostic>) {
        self.check_in(&Scope { names, deps: None }, at, errors);
    }

    pub(super) fn check_in(&self, scope: &Scope, at: Cursor, errors: &mut Vec<Diagnostic>) {
        Template(format!("{{{{ {} }}}}", self.0)).check(scope, at, errors);
    }
}
