//! Compiles the sections that lead out of Lattice, and the policy that guards the way.

use super::Compiler;
use crate::config::diagnostic::Cursor;
use crate::config::policy::{self, Egress, EgressMode, FixedAction, Hook};
use crate::config::scripts;
use crate::config::secrets::{Env, Setting};
use crate::config::sections::Provider;
use crate::config::template::Scope;
use crate::config::tools::{Builtin, McpServer, SearchProvider, Tool, Transport, WebSearch};
use crate::config::values::Id;
use crate::config::yaml::{Kind, Yaml};
use crate::text::listing;
use std::path::Path;
use std::sync::Arc;

impl Compiler<'_> {
    pub(super) fn provider(&mut self, name: &Yaml, yaml: Yaml) {
        let Ok(name) = Id::try_from(name.text().unwrap_or_default().to_owned()) else { return };
        let Some((mut provider, place, sound)) = self.read::<Provider>(yaml) else { return };
        let at = place.at();
        if *name == *crate::config::agent::NATS {
            self.error(
                at,
                "`provider: nats` means a NATS service",
                "give this provider another name",
            );
        } else if at.has("plugin") {
            for key in ["kind", "base_url", "api_key"].into_iter().filter(|key| at.has(key)) {
                self.error(
                    at.key(key),
                    format!("`{key}` has no effect beside `plugin`"),
                    "remove it",
                );
            }
        } else if let Some(usual) = Provider::built_in(&name) {
            provider.kind = provider.kind.or(usual.kind);
            // The usual key belongs to the usual address, and is not sent to another.
            if !at.has("base_url") {
                provider.base_url = usual.base_url;
                provider.api_key = provider.api_key.or(usual.api_key);
            }
        } else if sound && !(at.has("kind") && at.has("base_url")) {
            let help = "as in {kind: openai, base_url: \"http://127.0.0.1:8000/v1\"}";
            self.error(at, format!("the provider `{name}` needs `kind` and `base_url`"), help);
        }
        for (model, _) in
            provider.prices.iter().filter(|(_, price)| price.input < 0.0 || price.output < 0.0)
        {
            self.error(
                at.key("prices").key(model),
                "a price cannot be negative",
                "give the price of a million tokens",
            );
        }
        self.secrets.seal("base_url", &mut provider.base_url);
        provider.api_key.iter_mut().for_each(|key| self.secrets.seal("api_key", key));
        self.out.content.providers.push((name, Arc::new(Provider { place, ..provider })));
    }

    pub(super) fn web_search(&mut self, yaml: Yaml) {
        let Some((mut search, place, sound)) = self.read::<WebSearch>(yaml) else { return };
        let needed =
            if search.provider == SearchProvider::Searxng { "base_url" } else { "api_key" };
        if sound && !place.at().has(needed) {
            self.error(
                place.at().key("provider"),
                format!("this search provider needs `{needed}`"),
                "add it",
            );
        }
        search.base_url.iter_mut().for_each(|url| self.secrets.seal("base_url", url));
        search.api_key.iter_mut().for_each(|key| self.secrets.seal("api_key", key));
        self.out.content.web_search.push(Arc::new(WebSearch { place, ..search }));
    }

    /// Each of `kinds` is a key, with the keys that only go with it.
    pub(super) fn expect_one_of(
        &mut self,
        kinds: &[(&str, &[&str])],
        what: &str,
        at: Cursor,
        sound: bool,
    ) {
        let given = kinds.iter().filter(|(key, _)| at.has(key)).count();
        if given > 1 || (given == 0 && sound) {
            let keys = listing(kinds.iter().map(|(key, _)| key));
            self.error(
                at,
                format!("{what} needs exactly one of {keys}"),
                "keep or add one of them",
            );
        }
        for (kind, keys) in kinds.iter().filter(|(kind, _)| given == 1 && !at.has(kind)) {
            for key in keys.iter().filter(|key| at.has(key)) {
                self.error(
                    at.key(key),
                    format!("`{key}` has no effect without `{kind}`"),
                    "remove it",
                );
            }
        }
    }

    pub(super) fn address(&mut self, url: Option<&mut Setting>, headers: &mut Env, at: Cursor) {
        let Some(url) = url else { return };
        let is_web = |text: &str| {
            url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
        };
        let values = headers.iter().map(|(name, value)| (value, at.key("headers").key(name)));
        for (_, at) in values
            .chain([(&*url, at.key("url"))])
            .filter(|(text, _)| text.as_written().contains("{{"))
        {
            self.error(
                at,
                "this is not a template, so `{{ … }}` would be sent as it stands",
                "a tool's arguments go as the JSON body, or as the query with `method: GET`; to put one in the path, use a `command` such as curl; write a variable as ${NAME}",
            );
        }
        if url.expand().is_ok_and(|text| !is_web(&text) && !text.contains("{{")) {
            self.error(
                at.key("url"),
                "this is not an http:// or https:// address",
                "write the whole address",
            );
        }
        let is_name = |name: &String| reqwest::header::HeaderName::try_from(name).is_ok();
        for name in headers.keys().filter(|name| !is_name(name)) {
            self.error(
                at.key("headers").key(name),
                format!("`{name}` cannot be the name of a header"),
                "use letters, digits and `-`",
            );
        }
        self.secrets.seal("url", url);
        headers.iter_mut().for_each(|(name, value)| self.secrets.seal(name, value));
    }

    fn is_free(&mut self, id: &Id, at: Cursor) -> bool {
        let is_taken = Builtin::named(id).is_some();
        if is_taken {
            self.error(at, format!("`{id}` is a built-in tool"), "choose another id");
        }
        !is_taken
    }

    pub(super) fn tool(&mut self, yaml: Yaml) {
        let Some((mut tool, place, sound)) = self.read::<Tool>(yaml) else { return };
        let at = place.at();
        self.expect_one_of(
            &[("command", &["env"]), ("http", &[]), ("nats", &[]), ("plugin", &[])],
            "a tool",
            at,
            sound,
        );
        let kind = tool.parameters.as_ref().and_then(|schema| schema.json()["type"].as_str());
        if kind.is_some_and(|kind| kind != "object") {
            self.error(
                at.key("parameters").key("type"),
                "a tool's arguments are always an object",
                "write `type: object`, and put this under `properties`",
            );
        }
        let scope = Scope { names: &["goal", "input", "args"], deps: None };
        self.command(tool.command.as_mut(), &mut tool.env, &scope, at);
        let is_part = |part: &str| {
            !part.is_empty()
                && !part
                    .contains(|c: char| c.is_whitespace() || c.is_control() || "*>{}".contains(c))
        };
        let is_subject =
            |text: &String| text.len() <= crate::limits::NAME_BYTES && text.split('.').all(is_part);
        if !tool.nats.iter().all(is_subject) {
            self.error(at.key("nats"), "this is not a subject", "join words with dots, as in shop.refund; it takes no wildcard, template or variable");
        }
        if let Some(http) = &mut tool.http {
            self.address(Some(&mut http.url), &mut http.headers, at.key("http"));
        }
        if self.is_free(&tool.id, at.key("id")) {
            self.out.content.tools.push(Arc::new(Tool { place, ..tool }));
        }
    }

    pub(super) fn mcp_server(&mut self, yaml: Yaml) {
        let Some((mut server, place, sound)) = self.read::<McpServer>(yaml) else { return };
        let at = place.at();
        self.expect_one_of(
            &[("command", &["args", "env"]), ("url", &["headers"])],
            "an MCP server",
            at,
            sound,
        );
        let needed = server
            .transport
            .map(|transport| if transport == Transport::Http { "url" } else { "command" });
        if let Some(key) = needed.filter(|key| sound && !at.has(key)) {
            self.error(
                at.key("transport"),
                format!("this transport needs `{key}`"),
                "add it, or change the transport",
            );
        }
        self.address(server.url.as_mut(), &mut server.headers, at);
        server.env.iter_mut().for_each(|(name, value)| self.secrets.seal(name, value));
        // What follows a flag such as `--token` is a secret.
        let (mut flag, program) =
            (String::new(), server.command.as_ref().map_or("", Setting::as_written).to_owned());
        for word in server.command.iter_mut().chain(&mut server.args) {
            let written = word.as_written().to_owned();
            if let Some(found) = scripts::beside(
                &written,
                &program,
                Path::new(&self.source.name),
                &self.scan.project,
            ) {
                *word = found.as_str().into();
            }
            self.secrets.seal(written.split_once('=').map_or(&flag, |(name, _)| name), word);
            flag = if written.starts_with('-') && !written.contains('=') {
                written
            } else {
                String::new()
            };
        }
        if server.name.is_empty() && sound {
            self.error(at, "missing key `name`", "add `name:`");
        } else if !server.name.is_empty() && self.is_free(&server.name, at.key("name")) {
            self.out.content.mcp_servers.push(Arc::new(McpServer { place, ..server }));
        }
    }

    pub(super) fn hook(&mut self, yaml: Yaml) {
        let Some((mut hook, place, sound)) = self.read::<Hook>(yaml) else { return };
        let at = place.at();
        self.expect_one_of(
            &[("action", &[]), ("command", &["env"]), ("url", &["headers"]), ("plugin", &[])],
            "a hook",
            at,
            sound,
        );
        if !hook.tools.is_empty() && !hook.on.is_for_tools() {
            self.error(
                at.key("tools"),
                "`tools` has no effect on this hook",
                "use `on: before_tool` or `on: after_tool`",
            );
        }
        if hook.timeout.is_some() && hook.action == Some(FixedAction::Deny) {
            self.error(
                at.key("timeout"),
                "`timeout` has no effect beside `action: deny`",
                "remove it",
            );
        }
        self.command(
            hook.command.as_mut(),
            &mut hook.env,
            &Scope { names: &["goal", "input"], deps: None },
            at,
        );
        self.address(hook.url.as_mut(), &mut hook.headers, at);
        self.out.content.hooks.push(Arc::new(Hook { place, ..hook }));
    }

    pub(super) fn egress(&mut self, mut yaml: Yaml) {
        // `egress: offline` is short for its mode.
        if yaml.text().is_some() {
            let key = Yaml { kind: Kind::Text("mode".into()), span: yaml.span };
            yaml = Yaml { span: yaml.span, kind: Kind::Map(vec![(key, yaml)]) };
        }
        let Some((mut egress, place, _)) = self.read::<Egress>(yaml) else { return };
        let is_offline = *egress.mode.get_or_insert(EgressMode::Allowlist) == EgressMode::Offline;
        for (entry, at) in egress.allow.iter().zip(place.at().key("allow").items()) {
            match entry.expand().map(|entry| policy::parse_entry(&entry)) {
                Ok(None) => self.error(at, "this is not an origin", "write https://api.example.com or https://*.example.com, with a port or path if need be"),
                Ok(Some((url, _))) if is_offline && !policy::is_loopback(&url) => {
                    self.error(at, "this entry has no effect while `offline`", "remove it, or use `mode: allowlist`");
                }
                _ => {}
            }
        }
        self.out.content.egress.push(Arc::new(Egress { place, ..egress }));
    }
}
