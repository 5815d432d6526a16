//! The steps of a run's earlier attempts, kept so that their work is not paid for twice.

use super::fact::{Output, Status, Work};
use super::state::{Conversation, Step};
use crate::coordinator::Task;
use crate::digest::Digest;
use crate::failure::Code;
use indexmap::{IndexMap, IndexSet};
use std::sync::Arc;

#[derive(Debug, Default)]
pub(super) struct Past {
    /// An entry is emptied when a step of the present takes it over.
    conversations: Vec<Option<Box<Conversation>>>,
    by_key: IndexMap<Digest, Vec<usize>>,
    by_print: IndexMap<Digest, Vec<usize>>,
    /// The tasks that had begun, by key.
    tasks: IndexMap<Digest, Arc<Task>>,
    /// Of every step that there has been, begun or not.
    identities: IndexSet<Digest>,
    /// The identities of those that had a side effect, by their node's key.
    acted: IndexMap<Digest, IndexSet<Digest>>,
    /// The deeds of tasks that a repair left behind, and that have had a side effect, or may.
    abandoned: IndexSet<Digest>,
    /// By the key of a node with `join`, the keys of the dependencies that it took.
    pub winners: IndexMap<Digest, IndexSet<Digest>>,
    /// By the key of a node with `approval`, the marks of what was approved.
    pub approvals: IndexMap<Digest, Vec<Digest>>,
    /// How many of the first conversations are another run's. To rerun is to agree to redo them.
    inherited: usize,
    /// By the key of a wait in that run, its cue and the event that came.
    pub heard: IndexMap<Digest, (Digest, Output)>,
}

impl Past {
    pub fn absorb(&mut self, steps: Vec<Step>) {
        // A parent comes before its children.
        let mut root_keys: Vec<Digest> = Vec::with_capacity(steps.len());
        for step in &steps {
            root_keys.push(step.parent.map_or(step.key, |parent| root_keys[parent.0]));
            if let Some(mark) = step.approved {
                self.approvals.entry(step.key).or_default().push(mark);
            }
            if let Some(with) = &step.joined {
                self.winners.insert(step.key, with.iter().map(|need| steps[need.0].key).collect());
            }
        }
        let has_acted = |step: &&Step| {
            step.conversation.as_ref().is_some_and(|conversation| conversation.effects > 0)
        };
        let acting_nodes: IndexSet<_> =
            steps.iter().filter(has_acted).map(|step| step.node).collect();
        let routed: Vec<_> = steps
            .iter()
            .map(|node| node.team.as_ref().is_some_and(|team| team.route.is_some()))
            .collect();
        // A repair's steps come after the failure that they answer.
        let mut made_up = vec![false; steps.len()];
        for (at, step) in steps.iter().enumerate().rev() {
            let holds = |at: usize| {
                made_up[at]
                    || steps[at].status != Status::Failed
                    || steps[at].error.as_ref().is_some_and(|error| error.code == Code::Interrupted)
            };
            made_up[at] = step.is_superseded
                && step.status == Status::Failed
                && step.repairs.clone().all(holds);
        }
        for (at, step) in steps.into_iter().enumerate() {
            self.identities.insert(step.identity());
            // A repair that came to nothing is not made again from memory.
            if matches!(step.work, Work::Replan { failed } if step.status == Status::Completed && !made_up[failed.0])
            {
                continue;
            }
            if matches!(step.work, Work::Node | Work::Task { .. })
                && step.conversation.as_ref().is_some_and(|conversation| conversation.effects > 0)
            {
                self.acted.entry(root_keys[step.node.0]).or_default().insert(step.identity());
            }
            let Some(mut conversation) = step.conversation else { continue };
            conversation.reused = step.status == Status::Completed;
            let was_made_up_for =
                made_up[at] || (matches!(step.work, Work::Profile) && routed[step.node.0]);
            conversation.written_off =
                step.error.filter(|_| was_made_up_for && step.status == Status::Failed);
            // What was done in its place counts as its own, should it be edited and so run after all.
            conversation.effects += u32::from(
                step.is_superseded
                    && conversation.written_off.is_some()
                    && acting_nodes.contains(&step.node),
            );
            if let Work::Task { task, .. } = step.work {
                self.tasks.insert(step.key, task);
            }
            self.by_key.entry(step.key).or_default().push(self.conversations.len());
            self.keep(conversation);
        }
    }

    pub fn inherit(&mut self, key: Digest, task: Option<Arc<Task>>, conversation: Conversation) {
        self.tasks.extend(task.map(|task| (key, task)));
        self.by_key.entry(key).or_default().push(self.conversations.len());
        self.keep(Box::new(conversation));
        self.inherited = self.conversations.len();
    }

    /// Each with its step's key and task.
    pub fn into_conversations(
        mut self,
    ) -> impl Iterator<Item = (Digest, Option<Arc<Task>>, Conversation)> {
        let places = std::mem::take(&mut self.by_key).into_iter();
        let places = places.flat_map(|(key, places)| places.into_iter().map(move |at| (key, at)));
        places.filter_map(move |(key, at)| {
            Some((key, self.tasks.get(&key).cloned(), *self.take(at)?))
        })
    }

    fn keep(&mut self, conversation: Box<Conversation>) {
        self.by_print.entry(conversation.print).or_default().push(self.conversations.len());
        self.conversations.push(Some(conversation));
    }

    /// A repair has left the task behind. What it finished serves for the same work anywhere else.
    pub fn abandon(&mut self, step: &Step) {
        let Some((task, conversation)) = step.task().zip(step.conversation.as_ref()) else {
            return;
        };
        if conversation.effects > 0 || step.status == Status::Running {
            self.abandoned.insert(task.deed());
        }
        if step.status == Status::Completed {
            self.keep(Box::new(Conversation { reused: true, ..(**conversation).clone() }));
        }
    }

    pub fn has_abandoned(&self, task: &Task) -> bool {
        !self.abandoned.is_empty() && self.abandoned.contains(&task.deed())
    }

    fn under<'a>(
        &'a self,
        list: Option<&'a Vec<usize>>,
    ) -> impl Iterator<Item = (usize, &'a Conversation)> {
        list.into_iter()
            .flatten()
            .rev()
            .filter_map(|&at| Some((at, self.conversations[at].as_deref()?)))
    }

    /// The same work, from the same place if it was there: editing a method moves its tasks.
    pub fn find(&self, key: Digest, print: Digest) -> Option<usize> {
        let in_place =
            self.under(self.by_key.get(&key)).find(|(_, conversation)| conversation.print == print);
        in_place.or_else(|| self.under(self.by_print.get(&print)).next()).map(|(at, _)| at)
    }

    pub fn take(&mut self, at: usize) -> Option<Box<Conversation>> {
        self.conversations.get_mut(at)?.take()
    }

    pub fn had_side_effect(&self, key: Digest) -> bool {
        self.under(self.by_key.get(&key))
            .any(|(at, conversation)| at >= self.inherited && conversation.effects > 0)
    }

    pub fn winners(&self, join: Digest) -> Option<&IndexSet<Digest>> {
        self.winners.get(&join)
    }

    pub fn was_approved(&self, key: Digest, mark: Digest) -> bool {
        self.approvals.get(&key).is_some_and(|marks| marks.contains(&mark))
    }

    pub fn knows(&self, identity: Digest) -> bool {
        self.identities.contains(&identity)
    }

    /// Whether a side effect was had by a step that is gone: one of `node`'s, or of a node that is gone.
    pub fn has_orphan(&self, node: Digest, steps: &[Step]) -> bool {
        if self.acted.is_empty() {
            return false;
        }
        let present: IndexSet<_> = steps.iter().map(Step::identity).collect();
        let homes: IndexSet<_> =
            steps.iter().take_while(|step| step.parent.is_none()).map(|node| node.key).collect();
        let is_orphaned = |(home, acted): (&Digest, &IndexSet<Digest>)| {
            !homes.contains(home) || (*home == node && !acted.is_subset(&present))
        };
        self.acted.iter().any(is_orphaned)
    }

    pub fn task(&self, key: Digest) -> Option<&Task> {
        self.tasks.get(&key).map(|task| &**task)
    }
}
