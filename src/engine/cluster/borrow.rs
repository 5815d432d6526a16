//! A daemon whose files lack a target borrows its definition, to queue a run for those that have it.

use super::Cluster;
use super::entry::Entry;
use crate::config::Definition;
use crate::digest::Digest;
use crate::engine::Core;
use crate::failure::{Code, Result};
use async_nats::Request;
use futures_util::StreamExt;
use std::sync::Arc;
use std::time::Duration;

/// Only those that have the target answer, so this is how long it takes to learn that none has.
pub const ASKING: Duration = Duration::from_secs(2);

impl Cluster {
    fn define_subject(&self) -> String {
        format!("{}.define", self.nats.prefix)
    }

    /// The digest of the target's definition, which is then in the journal. `None` if nobody has it.
    pub(super) async fn borrow(&self, target: &str, as_agent: bool) -> Option<Result<Digest>> {
        let question = crate::text::json(&(target, as_agent));
        let request = Request::new().payload(question.into()).timeout(Some(ASKING));
        let reply = self.nats.client.send_request(self.define_subject(), request).await;
        serde_json::from_slice(&reply.ok()?.payload).ok()
    }

    pub(super) async fn lend(self: &Arc<Self>) -> Result<()> {
        let questions = self.nats.client.subscribe(self.define_subject()).await;
        let questions = questions.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let cluster = self.clone();
        tokio::spawn(questions.for_each_concurrent(256, move |it| cluster.clone().answer(it)));
        Ok(())
    }

    async fn answer(self: Arc<Self>, question: async_nats::Message) {
        let asked = serde_json::from_slice::<(String, bool)>(&question.payload).ok();
        let Some(((target, as_agent), inbox)) = asked.zip(question.reply) else { return };
        let lattice = self.engine.lattice();
        if lattice.workflows.contains_key(&*target) || lattice.agents.contains_key(&*target) {
            let lent = self.engine.transact(|core| {
                let definition = core.definition(&target, as_agent);
                core.member().lacking = None;
                definition.and_then(|it| core.share_definition(&it).map(|()| it.digest))
            });
            let answer = crate::text::json(&lent.await);
            let _ = self.nats.client.publish(inbox, answer.into()).await;
        }
    }
}

impl Core {
    pub(super) fn share_definition(&mut self, definition: &Arc<Definition>) -> Result<()> {
        if !self.journal.has_definition(definition.digest)? {
            let proposal =
                self.proposal(Entry::Definition(definition.digest, definition.clone()))?;
            self.propose(proposal);
        }
        Ok(())
    }

    /// What another daemon has lent for the work in hand. With none yet, that work asks for it.
    pub(in crate::engine) fn borrowed(
        &mut self,
        target: &str,
        as_agent: bool,
    ) -> Option<Arc<Definition>> {
        let member = self.member.as_mut()?;
        member.lacking = Some((target.to_owned(), as_agent));
        member.borrowed.clone().filter(|definition| *definition.workflow.id == *target)
    }
}
