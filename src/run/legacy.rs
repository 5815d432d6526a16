//! What a rerun takes over from the run that it repeats.
//!
//! It is one fact at the start of the new journal, so the old run may be pruned. It holds only finished
//! work, and each node has one share of it, so a rerun of a rerun is no larger.

use super::fact::*;
use super::past::Past;
use super::state::{Conversation, Run, Turn};
use crate::config::{Definition, Id};
use crate::coordinator::Task;
use crate::digest::Digest;
use crate::failure::{Code, Failure, Result};
use crate::text::{Text, excerpt, suggestion};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug, Serialize, Deserialize)]
pub struct Legacy {
    pub run: RunId,
    /// By node of the run's own workflow.
    shares: IndexMap<Id, Share>,
}

impl Legacy {
    pub(super) fn is_sound(&self) -> bool {
        let mut all = self.shares.values().flat_map(|share| &share.steps);
        all.all(|kept| kept.summary.as_ref().is_none_or(|(turns, _)| *turns <= kept.turns.len()))
    }
}

/// The finished work of a node, and of all that is under it. Steps are named by key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Share {
    steps: Vec<Kept>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    winners: Vec<(Digest, IndexSet<Digest>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<(Digest, Vec<Digest>)>,
    /// Each wait, its cue, and the event that ended it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    heard: Vec<(Digest, Digest, Output)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    emitted: Vec<Digest>,
}

/// A conversation that has ended. It has no usage: the run that made its calls has paid for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Kept {
    key: Digest,
    print: Digest,
    task: Option<Arc<Task>>,
    turns: Vec<Turn>,
    effects: u32,
    written_off: Option<Failure>,
    reworded: Option<Text>,
    recalled: Text,
    history: Vec<(Text, Text)>,
    summary: Option<(usize, Text)>,
}

impl Kept {
    fn of(key: Digest, task: Option<Arc<Task>>, conversation: Conversation) -> Option<Kept> {
        let Conversation { print, turns, effects, reworded, recalled, history, .. } = conversation;
        let bare = Kept { key, print, task, ..Kept::default() };
        let summary = conversation.summary.map(|text| (conversation.summarized, text));
        match conversation.written_off {
            Some(failure) => Some(Kept { written_off: Some(failure), ..bare }),
            None => conversation.reused.then(|| Kept {
                turns,
                effects,
                reworded,
                recalled,
                history,
                summary,
                ..bare
            }),
        }
    }

    fn conversation(&self, heir: RunId) -> Conversation {
        let Kept { key, print, turns, effects, written_off, reworded, recalled, history, .. } =
            self.clone();
        let (summarized, summary) = self.summary.clone().unzip();
        Conversation {
            // Should it go on, its calls are not the old run's.
            seed: Digest::of([heir.0.as_bytes(), key.bytes()]),
            reused: written_off.is_none(),
            summarized: summarized.unwrap_or_default(),
            print,
            turns,
            effects,
            written_off,
            reworded,
            recalled,
            history,
            summary,
            ..Conversation::default()
        }
    }
}

/// `from`, and every node that depends on it.
fn downstream<'a>(today: &'a Definition, from: &str) -> Result<IndexSet<&'a Id>> {
    let (from, _) = today.nodes.get_key_value(from).ok_or_else(|| {
        let hint = suggestion(from, today.nodes.keys().map(|id| &**id));
        let (target, from) = (&today.workflow.id, excerpt(from, 80));
        Code::BadRequest.because(format!("`{target}` has no node `{from}`; {hint}"))
    })?;
    let mut dependents: HashMap<_, Vec<_>> = HashMap::new();
    for (id, node) in &today.nodes {
        node.agent.depends_on.iter().for_each(|need| dependents.entry(need).or_default().push(id));
    }
    let (mut found, mut next) = (IndexSet::from([from]), 0);
    while let Some(id) = found.get_index(next) {
        found.extend(dependents.remove(id).unwrap_or_default());
        next += 1;
    }
    Ok(found)
}

impl Run {
    /// What a rerun on `today` may keep of this run: nothing of `from`, or of what follows it.
    pub fn bequeath(mut self, today: &Definition, from: Option<&str>) -> Result<Legacy> {
        let redone = from.map(|from| downstream(today, from)).transpose()?.unwrap_or_default();
        let mut shares = vec![Share::default(); self.definition.nodes.len()];
        let mut homes = HashMap::new();
        for step in (0..self.state.steps.len()).map(StepId) {
            let home = self.root(step).0;
            homes.insert(self[step].key, home);
            self.note_outcome(step, &mut shares[home]);
        }
        let mut past = Past::default();
        past.absorb(std::mem::take(&mut self.state.steps));
        for (key, task, conversation) in past.into_conversations() {
            shares[homes[&key]].steps.extend(Kept::of(key, task, conversation));
        }
        let kept = self.definition.nodes.keys().zip(shares).filter_map(|(id, share)| {
            // A node that finished nothing this time passes on what it was left.
            let is_bare = share.steps.is_empty() && share.heard.is_empty();
            let left = self.state.legacy.as_ref().and_then(|legacy| legacy.shares.get(id));
            let share = if is_bare { left?.clone() } else { share };
            (today.nodes.contains_key(id) && !redone.contains(id)).then(|| (id.clone(), share))
        });
        Ok(Legacy { run: self.id, shares: kept.collect() })
    }

    /// What the step came to, apart from its conversation.
    fn note_outcome(&self, id: StepId, share: &mut Share) {
        let step = &self[id];
        let winners = |with: &Vec<StepId>| with.iter().map(|&need| self[need].key).collect();
        share.winners.extend(step.joined.as_ref().map(|with| (step.key, winners(with))));
        if step.status != Status::Completed {
            return;
        }
        let earlier = || self.state.past.approvals.get(&step.key).cloned();
        let marks = step.approved.map(|mark| vec![mark]).or_else(earlier);
        share.approvals.extend(marks.map(|marks| (step.key, marks)));
        let cue = self.wait_of(id).map(|(cue, _)| cue).or(self.kept_event(id).map(|(cue, _)| *cue));
        share.heard.extend(cue.zip(step.output.clone()).map(|(cue, event)| (step.key, cue, event)));
        if step.is_declared() && !self.state.emitted.is_empty() {
            let marks = ["", "workflow"].map(|list| self.mark_of(Some(id), list));
            share
                .emitted
                .extend(marks.into_iter().filter(|mark| self.state.emitted.contains(mark)));
        }
    }

    pub(super) fn inherited(&mut self, legacy: &Arc<Legacy>) {
        let past = &mut self.state.past;
        for share in legacy.shares.values() {
            for kept in &share.steps {
                past.inherit(kept.key, kept.task.clone(), kept.conversation(self.id));
            }
            past.winners.extend(share.winners.iter().cloned());
            past.approvals.extend(share.approvals.iter().cloned());
            past.heard
                .extend(share.heard.iter().map(|(key, cue, event)| (*key, (*cue, event.clone()))));
            self.state.emitted.extend(&share.emitted);
        }
        self.state.legacy = Some(legacy.clone());
    }

    /// The cue that the step waited for in the run that this one repeats, and the event that came.
    pub(super) fn kept_event(&self, step: StepId) -> Option<&(Digest, Output)> {
        self.state.past.heard.get(&self[step].key).filter(|_| self.is_flow(step))
    }
}
