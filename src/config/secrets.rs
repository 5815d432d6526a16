//! Connection settings: `${NAME}` references, and the secrets behind them.
//!
//! A secret that is typed into a file is swapped for a reference as the file is read, so no config
//! value holds one and none can be serialized.

use crate::digest::Digest;
use crate::failure::{Code, Result};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, RwLock};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}"));
const SECRET_NAME: &str =
    "(?i-u:key|token|secret|password|passwd|credentials|authorization|cookie|_pass|_pat)";
static ENDS_AS_SECRET: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{SECRET_NAME}$")));
const SEALED: &str = "sealed:";
/// A shorter value is a placeholder such as `none`, and scrubbing it would damage ordinary text.
const SHORTEST_SCRUBBED: usize = 8;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a fixed pattern")
}

/// Hides what may be a typed secret in a source line, keeping its width.
pub(super) fn mask_line(line: &str) -> String {
    static TYPED: LazyLock<Regex> = LazyLock::new(|| {
        // The second form takes in a misspelled `api_key`, and one without its colon.
        let name =
            format!(r#"(?:{SECRET_NAME}[a-z]?["']? *[:=]|\b(?i-u:api_?k[a-z]*)["']? *[:= ]) *"#);
        let value = r#""((?:[^"\\]|\\.)*)|'([^']*)|((?:\$\{[^}]*\}|[^,}`"'])+)"#;
        regex(&format!(r"{name}(?:{value})|://[^/: ]*:([^/ ]+)@"))
    });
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
    TYPED.replace_all(line, mask).into_owned()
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

    /// Whether all of it is secret. A `SORT_KEY` is not.
    fn is_credential(&self, name: &str) -> bool {
        static OTHER_KEY: LazyLock<Regex> = LazyLock::new(|| {
            regex(
                "(?i-u)^(?:(?:sort|order|group|primary|foreign|partition|cache|object|row|lookup|routing|config|message|project|s3)[-_]?)+key$",
            )
        });
        let is_named_so = |name: &str| ENDS_AS_SECRET.is_match(name) && !OTHER_KEY.is_match(name);
        is_named_so(name) || VARIABLE.captures_iter(&self.0).any(|found| is_named_so(&found[1]))
    }

    /// Whether this is a credential, judging by the `name` that it stands under and by its text.
    pub fn is_secret(&self, name: &str) -> bool {
        self.0.starts_with(SEALED) || self.is_credential(name) || url_secret(&self.0).is_some()
    }
}

/// The password in an address, or a parameter that is named as a secret.
fn url_secret(url: &str) -> Option<&str> {
    let rest = url.split_once("://")?.1;
    let password = || Some(rest.split('/').next()?.rsplit_once('@')?.0.split_once(':')?.1);
    password().or_else(|| {
        let mut parameters =
            rest.split_once('?')?.1.split('&').filter_map(|pair| pair.split_once('='));
        Some(parameters.find(|(name, _)| ENDS_AS_SECRET.is_match(name))?.1)
    })
}

/// Every secret that this process has seen. It only grows: a run may outlive a file.
#[derive(Default)]
pub struct Secrets(RwLock<Known>);

#[derive(Default)]
struct Known {
    typed: HashMap<String, Setting>,
    /// Longest first, so that a secret inside another leaves no remainder.
    values: Vec<String>,
}

fn reference(text: &str) -> String {
    format!("{SEALED}{}:{}", text.len(), Digest::of([text]))
}

impl Secrets {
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
        match url_secret(&value) {
            // A password such as `postgres` in `postgres://postgres:postgres@…` is an everyday word too.
            Some(secret) if value.matches(secret).count() > 1 => {
                self.protect(&format!(":{secret}@"))
            }
            Some(secret) => self.protect(secret),
            None if setting.is_secret(name) => self.protect(
                value
                    .split_once(' ')
                    .filter(|(scheme, _)| ["Bearer", "Basic", "Token"].contains(scheme))
                    .map_or(&*value, |(_, rest)| rest)
                    .trim(),
            ),
            None => {}
        }
        Ok(value)
    }

    /// Changes when the setting does, or a variable in it, but not when only a credential does.
    pub(super) fn print(&self, name: &str, setting: &Setting) -> Result<Digest> {
        let value = self.reveal(name, setting)?;
        Ok(match url_secret(&value).filter(|secret| !secret.is_empty()) {
            Some(secret) => Digest::of([value.replacen(&format!(":{secret}@"), ":@", 1).replacen(
                &format!("={secret}"),
                "=",
                1,
            )]),
            None if setting.is_secret(name) => Digest::default(),
            None => Digest::of([value]),
        })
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

    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for value in &self.known().values {
            if text.contains(value) {
                text = Cow::Owned(text.replace(value, "[secret]"));
            }
        }
        text
    }
}
