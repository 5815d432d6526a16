//! A new run on today's files, which keeps what an earlier one finished.

use super::admission::name_of;
use super::{Answer, Core, Engine, Local};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::run::{Input, Request, Run, RunId};
use std::sync::Arc;

impl Engine {
    /// Answers once the new run is on disk or, with `wait`, once it ends or waits. `from` and all that
    /// follows it run again in any case. Another request with the same `receipt` means the same run.
    pub async fn rerun(
        &self,
        old: RunId,
        from: Option<&str>,
        receipt: Option<Digest>,
        wait: bool,
    ) -> Result<Answer> {
        let start = |core: &mut Core| {
            let known = receipt.map(|receipt| core.journal.named(receipt)).transpose()?.flatten();
            Ok((known.map_or_else(|| core.rerun(old, from, receipt), Ok)?, ()))
        };
        Ok(self.act(start, wait).await?.0)
    }
}

impl Core {
    fn rerun(&mut self, old: RunId, from: Option<&str>, receipt: Option<Digest>) -> Result<RunId> {
        let old = self.journal.replay(old, |_, _| {})?;
        check_repeatable(&old)?;
        self.check_queue()?;
        // The key goes on meaning the old run, and it is a person who starts this one.
        let request =
            Request { key: None, cause: None, traceparent: None, ..Request::clone(&old.request) };
        let today = self.definition_for(&request, &Local::default())?;
        let legacy = old.bequeath(&today, from)?;
        let name = name_of(&request).filter(|_| !request.as_agent);
        let mut live = self.create(request, name, today);
        live.feed(Input::Inherit(Arc::new(legacy)));
        receipt.into_iter().for_each(|receipt| live.feed(Input::Receive(receipt)));
        self.begin(&mut live);
        let id = live.run.id;
        self.put_back(live).map(|()| id)
    }
}

fn check_repeatable(run: &Run) -> Result<()> {
    let (id, status) = (run.id, run.state.status);
    let why = if !status.has_ended() {
        format!("is {status}; let it end, or cancel it")
    } else if run.definition.consolidates {
        "consolidated a memory, and has no target to run again".into()
    } else if run.definition.only_plans {
        "only made a plan; run `lattice plan` again".into()
    } else if run.request.variant.is_some() {
        "was fired with `--coordinator`, whose file is not kept; fire it again with that file"
            .into()
    } else {
        return Ok(());
    };
    Err(Code::Conflict.because(format!("run {id} {why}")))
}
