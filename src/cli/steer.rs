//! The commands that start a run or move one on.

use super::args::{Decide, Fire, Goal};
use super::ask::Verdict;
use super::client::url;
use super::commands::Session;
use super::input::given;
use super::styled::Surface;
use super::view::Run;
use super::{Exit, note, print, render};
use crate::api::RECEIPT;
use crate::failure::Code;
use crate::run::Status;
use anyhow::{Result, bail};
use reqwest::{Method, Response};
use serde_json::{Value, json};

impl Session {
    pub async fn fire(&mut self, fire: Fire) -> Result<Exit> {
        let Goal { target, goal, input, mode, coordinator } = &fire.goal;
        let request = json!({"goal": goal, "input": input, "key": fire.key, "fresh": fire.fresh, "mode": mode});
        let (mut address, body) = if self.client.server().is_some() {
            (url(&["v1", "fire", target]), request)
        } else {
            let local = json!({"plan": given(fire.plan.as_deref())?, "coordinator": given(coordinator.as_deref())?, "only_plan": self.only_plans});
            (url(&["local", "fire", target]), json!({"fire": request, "local": local}))
        };
        address.set_query(fire.detach.then_some("detach=true"));
        let (since, json) = self.client.fire(address, &body).await?;
        let run: Run = serde_json::from_slice(&json)?;
        if !fire.detach {
            note(&render::opening(&run, since > 0));
            // Methods plan at once, and the events would only repeat the plan.
            if self.only_plans && run.status == Status::Completed {
                run.warnings.iter().for_each(|warning| note(&format!("  warning: {warning}")));
                return self.conclude(&run, &json);
            }
            return self.follow(run.id, since).await;
        }
        if !self.client.has_daemon()? && run.status == Status::Queued {
            note(
                "no daemon is running, so the run stays queued until `lattice serve` starts or this goal is fired again",
            );
        }
        print(if self.json { str::from_utf8(&json)? } else { &run.id });
        Ok(Exit::Done)
    }

    pub async fn rerun(&mut self, run: &str, from: Option<String>) -> Result<Exit> {
        let (receipt, body) = (uuid::Uuid::new_v4().to_string(), json!({"from": from}));
        let fill = |request: reqwest::RequestBuilder| request.header(RECEIPT, &receipt).json(&body);
        let address = url(&["v1", "runs", run, "rerun"]);
        let json = self.client.exchange(Method::POST, address, fill, Response::bytes).await?;
        let run: Run = serde_json::from_slice(&json)?;
        note(&render::opening(&run, false));
        self.follow(run.id, 0).await
    }

    pub async fn emit(&mut self, name: &str, payload: String) -> Result<Exit> {
        let receipt = uuid::Uuid::new_v4().to_string();
        let fill = |request: reqwest::RequestBuilder| {
            request.header(RECEIPT, &receipt).body(payload.clone())
        };
        let emitted: Value = self
            .client
            .exchange(Method::POST, url(&["v1", "events", name]), fill, Response::json)
            .await?;
        print(&if self.json { emitted.to_string() } else { format!("published {name}") });
        self.stay_for(emitted["root"].as_str().unwrap_or_default()).await?;
        Ok(Exit::Done)
    }

    pub async fn decide(
        &mut self,
        Decide { run, decision, answer }: Decide,
        approve: bool,
    ) -> Result<Exit> {
        let run = self.fetch(&run).await?;
        let Run { id, status, .. } = &run;
        let decision = match (&decision, &run.decisions[..]) {
            (Some(decision), _) => decision,
            (None, [only]) => &only.id,
            (None, []) => bail!(
                Code::BadRequest.because(format!("run {id} has no open decision; it is {status}"))
            ),
            (None, _) => bail!(Code::BadRequest.because(format!(
                "run {id} has several open decisions; name one\n{}",
                render::decisions(&run, Surface::of(&console::Term::stderr()))
            ))),
        };
        self.answer(id, decision, Verdict { approve, answer }).await?;
        self.follow(run.id, run.position).await
    }

    pub async fn cancel(&mut self, run: &str) -> Result<Exit> {
        let json = self.client.post(url(&["v1", "runs", run, "cancel"]), &Value::Null).await?;
        if self.json {
            print(str::from_utf8(&json)?);
        } else {
            print(&format!("cancelled {}", serde_json::from_slice::<Run>(&json)?.id));
        }
        Ok(Exit::Done)
    }
}
