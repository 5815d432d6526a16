//! Request and reply. Each wait has an inbox of its own, which goes when the wait is dropped.

use super::{Nats, header};
use crate::failure::Code;
use crate::limits;
use crate::run::{CallError, Trouble};
use async_nats::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

fn unsent(subject: &str, why: impl std::fmt::Display) -> CallError {
    Trouble::PASSING.with(Code::ServiceUnavailable.because(format!("{subject}: {why}")))
}

impl Nats {
    /// What is published during an outage would be sent after it, when nobody may want it any more.
    pub async fn until_connected(&self) {
        let _ = self.connected.clone().wait_for(|up| *up).await;
    }

    /// Asks until somebody answers. Silence tells nothing, since a mere watcher of the subject keeps
    /// the server from saying that there are no responders.
    pub async fn until_answered(&self, subject: &str) -> Result<(), CallError> {
        let inbox = self.client.new_inbox();
        let replies =
            self.client.subscribe(inbox.clone()).await.map_err(|error| unsent(subject, error))?;
        let mut answers = replies.filter(|reply| std::future::ready(reply.status.is_none()));
        let mut pause = FIRST_PAUSE;
        loop {
            self.until_connected().await;
            let asked =
                self.client.publish_with_reply(subject.to_owned(), inbox.clone(), "".into());
            asked.await.map_err(|error| unsent(subject, error))?;
            if let Ok(answer) = tokio::time::timeout(pause, answers.next()).await {
                return answer.map(drop).ok_or_else(|| unsent(subject, "the connection is closed"));
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Sends once, and waits for the whole reply.
    pub async fn request(
        &self,
        subject: &str,
        headers: HeaderMap,
        body: String,
    ) -> Result<String, CallError> {
        let inbox = self.client.new_inbox();
        let mut replies =
            self.client.subscribe(inbox.clone()).await.map_err(|error| unsent(subject, error))?;
        let sent = self.client.publish_with_reply_and_headers(
            subject.to_owned(),
            inbox,
            headers,
            body.into(),
        );
        sent.await.map_err(|error| unsent(subject, error))?;

        let failed = |why: &str| Code::ServiceFailed.because(format!("{subject}: {why}"));
        let (mut bytes, mut size) = (Vec::new(), None);
        while let Some(reply) = replies.next().await {
            let header = |name| Some(reply.headers.as_ref()?.get(name)?.as_str());
            if reply.status == Some(StatusCode::NO_RESPONDERS) {
                return Err(unsent(subject, "nothing subscribes to it"));
            }
            if let Some(error) = header(header::ERROR) {
                let details = String::from_utf8_lossy(&reply.payload);
                return Err(Trouble::PASSING.with(failed(format!("{error}\n{details}").trim())));
            }
            let stated =
                || header(header::SIZE).map_or(Some(reply.payload.len()), |size| size.parse().ok());
            size = size.or_else(stated);
            bytes.extend_from_slice(&reply.payload);
            let Some(size) = size.filter(|size| bytes.len() <= *size) else {
                let why = format!("{} is not the size of the reply", header::SIZE);
                return Err(Trouble::Stopped.with(failed(&why)));
            };
            limits::check_output(size).map_err(|failure| Trouble::Stopped.with(failure))?;
            if bytes.len() == size {
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Err(Trouble::CutOff.with(failed("the connection closed before the reply")))
    }
}
