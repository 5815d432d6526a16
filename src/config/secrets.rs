//! Connection settings: `${NAME}` references, and the secrets behind them.
//!
//! A secret that is typed into a file is swapped for a reference as the file is read, so no config
//! value holds one and none can be serialized.

use crate::digest::Digest;
use crate::failure::{Code, Result};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, RwLock};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}"));
const SECRET_NAME: &str =
    "(?i-u:key|token|secret|password|passwd|credentials|authorization|cookie|_pass|_pat)";
/// What stands in for a secret that is scrubbed.
pub const SCRUBBED: &str = "[secret]";
const SEALED: &str = "sealed:";
/// A shorter value is a placeholder such as `none`, and scrubbing it would damage ordinary text.
const SHORTEST_SCRUBBED: usize = 8;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

/// Whether a variable, header, flag or parameter of this name holds a secret: one of its words says
/// so, and no later word makes it a setting about one, as in `TOKEN_LIMIT` or `KEY_FILE`.
fn is_secret_name(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let word = "(?:^|[-_])(?:(?:api)?key|auth|pwd)|[-_](?:pass|pat)|token|secret|password|passwd|credentials";
        regex(&format!("(?i-u){SECRET_NAME}[0-9]*$|(?:{word})[0-9]*$|(?:{word})[0-9]*[-_]"))
    });
    static ABOUT_ONE: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            "(?i-u)[-_](?:file|path|dir|sock|url|uri|endpoint|host|port|domain|server|region|limit|budget|",
            "count|max|min|size|len|length|bytes|ttl|timeout|expiry|seconds|name|user|username|email|type|",
            "mode|method|scheme|provider|backend|model|format|algorithm|header|prefix|field|column|scope|",
            "issuer|audience|enabled|disabled|required|(?:key|client|tenant)[-_]id)s?$"
        ))
    });
    static OTHER_KEY: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            "(?i-u)^(?:(?:sort|order|group|primary|foreign|partition|cache|object|row|lookup|routing|config|message|project|s3)[-_]?)+key(?:[-_]?[0-9]+)?$",
        )
    });
    name != "PWD" && SECRET.is_match(name) && !ABOUT_ONE.is_match(name) && !OTHER_KEY.is_match(name)
}

/// Hides what may be a typed secret in a source line, keeping its width.
pub(super) fn mask_line(line: &str) -> String {
    const VALUE: &str = r#"(?:"((?:[^"\\]|\\.)*)|'([^']*)|((?:\$\{[^}]*\}|[^,}`"'])+))"#;
    static TYPED: LazyLock<Regex> = LazyLock::new(|| {
        // The second form takes in a misspelled `api_key`, and one without its colon.
        let name =
            format!(r#"(?:{SECRET_NAME}[a-z]?["']? *[:=]|\b(?i-u:api_?k[a-z]*)["']? *[:= ]) *"#);
        regex(&format!(r"{name}{VALUE}|://[^/: ]*:([^/ ]+)@"))
    });
    static NAMED: LazyLock<Regex> = LazyLock::new(|| regex(r#"([A-Za-z0-9_-]+)["']? *[:=] *"#));
    static FIRST_VALUE: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^{VALUE}")));
    let mut masked = mask(line, &TYPED);
    // From the right, since stars may take fewer bytes than what they hide.
    let named = NAMED.captures_iter(&masked).filter(|found| is_secret_name(&found[1]));
    let starts: Vec<_> = named.map(|found| found.get_match().end()).collect();
    for start in starts.into_iter().rev() {
        masked.replace_range(start.., &mask(&masked[start..], &FIRST_VALUE));
    }
    masked
}

/// Stars out the first group of each match.
fn mask(line: &str, pattern: &Regex) -> String {
    let mask = |found: &Captures| {
        let (whole, value) = (found.get_match(), found.iter().skip(1).flatten().next());
        match value.filter(|value| {
            value.len() >= SHORTEST_SCRUBBED && !is_bare_variable(value.as_str().trim())
        }) {
            None => whole.as_str().to_owned(),
            Some(value) => {
                let stars = "*".repeat(value.as_str().chars().count());
                [&line[whole.start()..value.start()], &stars, &line[value.end()..whole.end()]]
                    .concat()
            }
        }
    };
    pattern.replace_all(line, mask).into_owned()
}

/// One `${NAME}` with no default, so nothing in it is secret.
fn is_bare_variable(text: &str) -> bool {
    VARIABLE.captures(text).is_some_and(|found| found[0] == *text && found.get(2).is_none())
}

/// Text in which `${NAME}` and `${NAME:-default}` stand for environment variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setting(String);

/// Variables, or headers.
pub type Env = BTreeMap<String, Setting>;

pub(super) fn named(env: &Env) -> impl Iterator<Item = (&str, &Setting)> {
    env.iter().map(|(name, setting)| (name.as_str(), setting))
}

/// What a run began with, but with the credentials that the files have `today`.
pub fn with_credentials(own: &Env, today: Option<&Env>) -> Env {
    let current = |name: &String, setting: &Setting| {
        today?.get(name).filter(|_| setting.is_secret(name)).cloned()
    };
    own.iter()
        .map(|(name, setting)| (name.clone(), current(name, setting).unwrap_or(setting.clone())))
        .collect()
}

impl From<&str> for Setting {
    fn from(text: &str) -> Setting {
        Setting(text.to_owned())
    }
}

fn variable(found: &Captures) -> Option<String> {
    let default = found.get(2).map(|default| default.as_str().to_owned());
    match std::env::var(&found[1]) {
        Ok(value) if !value.is_empty() || default.is_none() => Some(value),
        _ => default,
    }
}

impl Setting {
    pub fn as_written(&self) -> &str {
        &self.0
    }

    pub fn unset_variables(&self) -> impl Iterator<Item = String> {
        let unset = VARIABLE.captures_iter(&self.0).filter(|found| variable(found).is_none());
        unset.map(|found| found[1].to_owned())
    }

    pub fn expand(&self) -> Result<Cow<'_, str>> {
        if !self.0.contains("${") {
            return Ok(Cow::Borrowed(&self.0));
        }
        if let Some(name) = self.unset_variables().next() {
            return Err(Code::VariableUnset.because(format!(
                "the variable {name} is not set; export it where Lattice runs, or write ${{{name}:-default}}"
            )));
        }
        Ok(VARIABLE.replace_all(&self.0, |found: &Captures| variable(found).unwrap_or_default()))
    }

    fn secret_variables(&self) -> impl Iterator<Item = Captures<'_>> {
        VARIABLE.captures_iter(&self.0).filter(|found| is_secret_name(&found[1]))
    }

    /// Whether this is a credential, judging by the `name` that it stands under and by its text.
    pub fn is_secret(&self, name: &str) -> bool {
        self.0.starts_with(SEALED)
            || is_secret_name(name)
            || self.secret_variables().next().is_some()
            || !url_secrets(&self.0).is_empty()
    }
}

/// The password in an address, and each parameter that is named as a secret.
fn url_secrets(url: &str) -> Vec<&str> {
    let Some((_, rest)) = url.split_once("://") else { return Vec::new() };
    let password = || Some(rest.split('/').next()?.rsplit_once('@')?.0.split_once(':')?.1);
    let query = rest.split_once('?').map_or("", |(_, query)| query);
    let parameters = query.split(['&', '#']).filter_map(|pair| pair.split_once('='));
    let secret = parameters.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value);
    password().into_iter().chain(secret).collect()
}

/// Every secret that this process has seen. It only grows: a run may outlive a file.
#[derive(Default)]
pub struct Secrets(RwLock<Known>);

#[derive(Default)]
struct Known {
    typed: HashMap<String, Setting>,
    /// Longest first, so that a secret inside another leaves no remainder.
    values: Vec<String>,
    /// No call will be made, so a variable may be unset.
    are_unneeded: bool,
}

fn reference(text: &str) -> String {
    format!("{SEALED}{}:{}", text.len(), Digest::of([text]))
}

impl Secrets {
    /// Knows the secrets in this process's environment, which every command inherits.
    pub fn inherited() -> Secrets {
        let secrets = Secrets::default();
        for (name, value) in std::env::vars_os() {
            let Some((name, value)) = name.to_str().zip(value.to_str()) else { continue };
            // As in `GOOGLE_APPLICATION_CREDENTIALS`, which only says where a secret is.
            let is_path = value.starts_with('/') && std::path::Path::new(value).exists();
            secrets.protect_within(value, is_secret_name(name) && !is_path);
        }
        secrets
    }

    /// For a simulation.
    pub fn unneeded() -> Secrets {
        Secrets(RwLock::new(Known { are_unneeded: true, ..Known::default() }))
    }

    fn known(&self) -> std::sync::RwLockReadGuard<'_, Known> {
        self.0.read().expect("no panic holds this lock")
    }

    pub fn protect(&self, value: &str) {
        if value.len() >= SHORTEST_SCRUBBED
            && !self.known().values.iter().any(|known| known == value)
        {
            let values = &mut self.0.write().expect("no panic holds this lock").values;
            values.push(value.to_owned());
            values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        }
    }

    /// Protects the secrets of an address or, if `value` has none and `is_secret`, the value itself.
    fn protect_within(&self, value: &str, is_secret: bool) {
        let in_url = url_secrets(value);
        for secret in &in_url {
            let password = format!(":{secret}@");
            // A password such as `postgres` in `postgres://postgres:postgres@…` is an everyday word too.
            let is_word = value.contains(&password) && value.matches(secret).count() > 1;
            self.protect(if is_word { &password } else { secret });
        }
        if is_secret && in_url.is_empty() {
            let (first, rest) = value.trim().split_once(' ').unwrap_or_default();
            self.protect(rest.trim());
            // Any other first word may be a scheme, or the start of a passphrase.
            if !["bearer", "basic", "token"].contains(&&*first.to_lowercase()) {
                self.protect(value.trim());
            }
        }
    }

    /// Replaces a typed secret by a reference.
    pub fn seal(&self, name: &str, setting: &mut Setting) {
        if !setting.is_secret(name) {
            return;
        }
        if !is_bare_variable(&setting.0) {
            let sealed = Setting(reference(&setting.0));
            let typed = std::mem::replace(setting, sealed);
            self.0
                .write()
                .expect("no panic holds this lock")
                .typed
                .insert(setting.0.clone(), typed);
        }
        // An unset variable has no value to protect; `check` warns of it.
        let _ = self.reveal(name, setting);
    }

    /// After a restart, finds the secret behind a stored reference in a file that no longer parses.
    pub(super) fn recover(&self, name: &str, setting: &Setting, text: &str) {
        let length = setting
            .0
            .strip_prefix(SEALED)
            .and_then(|rest| rest.split(':').next()?.parse::<usize>().ok());
        let Some(length) = length.filter(|_| !self.known().typed.contains_key(&setting.0)) else {
            return;
        };
        let starts = text.match_indices([' ', '"', '\'', ':']).map(|(at, _)| at + 1);
        let mut candidates = starts.filter_map(|start| text.get(start..start + length));
        if let Some(typed) = candidates.find(|candidate| reference(candidate) == setting.0) {
            self.seal(name, &mut Setting::from(typed));
        }
    }

    /// The setting as it was typed, if this process has seen it.
    pub(super) fn unseal(&self, setting: &Setting) -> Option<Setting> {
        if setting.0.starts_with(SEALED) {
            self.known().typed.get(&setting.0).cloned()
        } else {
            Some(setting.clone())
        }
    }

    /// The value to use. If it is a secret, it is scrubbed from now on.
    pub fn reveal(&self, name: &str, setting: &Setting) -> Result<String> {
        let typed = self.unseal(setting).ok_or_else(|| {
            Code::VariableUnset.because(format!(
                "the `{name}` that this run began with is in no file any more; put it back"
            ))
        })?;
        let value = typed.expand()?.into_owned();
        for own in typed.secret_variables().filter_map(|found| variable(&found)) {
            self.protect_within(&own, true);
        }
        self.protect_within(&value, setting.is_secret(name));
        Ok(value)
    }

    /// Changes when the setting does, or a variable in it, but not when only a credential does.
    pub(super) fn print(&self, name: &str, setting: &Setting) -> Result<Digest> {
        if self.known().are_unneeded {
            return Ok(Digest::default());
        }
        let value = self.reveal(name, setting)?;
        let mut secrets = url_secrets(&value);
        secrets.retain(|secret| !secret.is_empty());
        if secrets.is_empty() && setting.is_secret(name) {
            return Ok(Digest::default());
        }
        let without = |url: String, secret: &&str| {
            url.replacen(&format!(":{secret}@"), ":@", 1).replacen(&format!("={secret}"), "=", 1)
        };
        Ok(Digest::of([secrets.iter().fold(value.clone(), without)]))
    }

    /// Scrubs streamed text, and takes out all of it but an ending that may be a secret's beginning.
    pub fn release(&self, held: &mut String) -> String {
        let mut text = self.scrub(held).into_owned();
        let known = self.known();
        let longest = known.values.first().map_or(0, String::len);
        let begins_one = |at: &usize| {
            text.get(*at..)
                .is_some_and(|end| known.values.iter().any(|value| value.starts_with(end)))
        };
        *held = text.split_off(
            (text.len().saturating_sub(longest)..text.len()).find(begins_one).unwrap_or(text.len()),
        );
        text
    }

    /// Also drops what is left of a secret where a quotation was cut short with `…`.
    pub fn scrub_excerpts(&self, text: &str) -> String {
        let text = self.scrub(text);
        let part = |part: &str| match part.strip_suffix('…') {
            Some(cut) => self.release(&mut cut.to_owned()) + "…",
            None => part.to_owned(),
        };
        text.split_inclusive('…').map(part).collect()
    }

    /// Text by text, since in written JSON a secret's quotes and backslashes are escaped.
    pub fn scrub_json(&self, value: Value) -> Value {
        let field =
            |(name, value): (String, _)| (self.scrub(&name).into_owned(), self.scrub_json(value));
        match value {
            Value::String(text) => self.scrub(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub_json(item)).collect(),
            Value::Object(fields) => fields.into_iter().map(field).collect(),
            other => other,
        }
    }

    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for value in &self.known().values {
            if text.contains(value) {
                text = Cow::Owned(text.replace(value, SCRUBBED));
            }
        }
        text
    }
}
