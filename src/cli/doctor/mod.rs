//! `lattice doctor`: tries all that runs would need, and says how to mend what is missing.

mod machine;
mod services;

use super::client::{Client, Stay, url};
use super::folder::Folder;
use super::remote::Server;
use super::render::{counted, items, text};
use super::styled::{BOLD, Line, PLAIN, mark};
use super::{Exit, print, print_lines};
use crate::bus;
use crate::config::{Loader, Secrets};
use crate::run::Status;
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    subject: String,
    status: Health,
    message: String,
    remedy: Option<String>,
}

impl Health {
    fn of(self, subject: impl Into<String>, message: impl Into<String>) -> Finding {
        Finding { subject: subject.into(), status: self, message: message.into(), remedy: None }
    }
}

impl Finding {
    fn remedy(self, remedy: impl Into<String>) -> Finding {
        Finding { remedy: Some(remedy.into()), ..self }
    }
}

pub async fn run(
    folder: Folder,
    server: Option<Server>,
    nats: &bus::Settings,
    json: bool,
) -> Result<Exit> {
    let mut findings = match server {
        Some(server) => remote(folder, server).await?,
        None => local(folder, nats).await?,
    };
    findings.dedup_by(|one, two| (&one.subject, &one.message) == (&two.subject, &two.message));
    let count = |status| findings.iter().filter(|finding| finding.status == status).count() as u64;
    let (failures, warnings) = (count(Health::Failed), count(Health::Warning));
    if json {
        print(&json!({"ok": failures == 0, "checks": findings}).to_string());
    } else {
        print_lines(|surface| {
            let mut lines = Vec::new();
            for Finding { subject, status, message, remedy } in &findings {
                let (sign, style) = mark(match status {
                    Health::Ok => Status::Completed,
                    Health::Warning => Status::Partial,
                    Health::Failed => Status::Failed,
                });
                let head = Line::new(format!("{sign} "), style);
                lines.extend(surface.hanging(head, &format!("{subject}: {message}"), PLAIN));
                for remedy in remedy.iter() {
                    lines.extend(surface.hanging(Line::new("  → ", PLAIN), remedy, BOLD));
                }
            }
            let sum = format!("{}, {}", counted(failures, "problem"), counted(warnings, "warning"));
            lines.extend([Line::default(), Line::new(sum, PLAIN)]);
            lines
        });
    }
    Ok(if failures == 0 { Exit::Done } else { Exit::Failed })
}

async fn local(folder: Folder, nats: &bus::Settings) -> Result<Vec<Finding>> {
    folder.expect_workflows()?;
    let secrets = Arc::new(Secrets::inherited());
    let lattice = Loader::new(&folder.project, secrets.clone(), None).load().unwrap_or_default();
    let mut findings = files(&lattice.overview());
    findings.extend(machine::programs(&lattice, &folder));
    findings.extend(machine::sandbox(&lattice));
    let (providers, servers, nats) = tokio::join!(
        services::providers(&lattice, &secrets),
        services::mcp_servers(&lattice, &secrets, &folder),
        services::nats(&lattice, nats),
    );
    findings.extend(providers.into_iter().chain(servers).chain([nats]));
    findings.extend(machine::store(folder).await);
    for finding in &mut findings {
        finding.message = secrets.scrub(&finding.message).into_owned();
    }
    Ok(findings)
}

async fn remote(folder: Folder, server: Server) -> Result<Vec<Finding>> {
    let address = server.address.to_string();
    let mut client = Client::new(folder, Some(server), Stay::Briefly)?;
    let overview = async {
        client.get(url(&["healthz"])).await?;
        client.get(url(&["v1", "lattice"])).await
    };
    Ok(match overview.await {
        Ok(overview) => {
            let daemon =
                format!("{address} is healthy; `lattice doctor` in its folder checks the rest");
            [Health::Ok.of("daemon", daemon)].into_iter().chain(files(&overview)).collect()
        }
        Err(error) => vec![
            Health::Failed
                .of("daemon", format!("{error:#}"))
                .remedy("check the address, LATTICE_TOKEN and the daemon's log"),
        ],
    })
}

fn files(overview: &Value) -> Vec<Finding> {
    let count = |key: &str| items(&overview[key]).len() as u64;
    let mut findings = Vec::new();
    for (key, health) in [("errors", Health::Failed), ("warnings", Health::Warning)] {
        findings.extend(items(&overview[key]).iter().map(|it| {
            let place = format!("{}:{}", text(&it["file"]), it["line"]);
            health.of(place, text(&it["message"])).remedy(text(&it["help"]))
        }));
    }
    if count("errors") == 0 {
        let agents = counted(count("nodes") + count("workers"), "agent");
        let message = format!("{agents}, {}", counted(count("workflows"), "workflow"));
        findings.insert(0, Health::Ok.of("files", message));
    }
    findings
}
