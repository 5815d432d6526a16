//! What a model is sent, and how that is made to fit its window.

use super::brief::{Backing, Brief};
use super::effect::Prompt;
use super::fact::*;
use super::state::{Conversation, Run, Turn};
use crate::config::Id;
use crate::text::estimate_tokens;
use crate::text::{self, add_section, shortened};
use std::sync::Arc;

/// What is left of an old tool result.
const SHRUNK_BYTES: usize = 400;

/// The most that is left of a result in the latest turn, once that must be cut.
const CUT_BYTES: usize = 64 << 10;

impl Conversation {
    fn cut_of(&self, turn: usize) -> Option<usize> {
        self.cut.filter(|(cut, _)| *cut == turn).map(|(_, bytes)| bytes)
    }

    fn latest_reply(&self) -> usize {
        self.turns.iter().rposition(|turn| matches!(turn, Turn::Reply(..))).unwrap_or(0)
    }

    /// The turns in `range`, as the model sees them. `reader` is the fallback that it is, if any.
    fn visible(&self, range: std::ops::Range<usize>, reader: Option<&str>) -> Vec<Turn> {
        let turns = range.map(|at| match &self.turns[at] {
            Turn::Reply(reply, results) => {
                let limit = if at < self.shrunk { Some(SHRUNK_BYTES) } else { self.cut_of(at) };
                let shrink = |text: &text::Text| {
                    limit.map_or_else(|| text.clone(), |limit| shortened(text, limit).into())
                };
                let results = results.iter().map(|result| result.as_ref().map(shrink)).collect();
                Turn::Reply(
                    if reply.by.as_deref() == reader {
                        reply.clone()
                    } else {
                        Arc::new(without_opaque(reply))
                    },
                    results,
                )
            }
            other => other.clone(),
        });
        turns.collect()
    }
}

/// One model's signatures mean nothing to another.
fn without_opaque(reply: &Reply) -> Reply {
    let tool_calls = reply
        .tool_calls
        .iter()
        .map(|call| ToolCall { opaque: Default::default(), ..call.clone() })
        .collect();
    Reply { opaque: Default::default(), tool_calls, ..reply.clone() }
}

fn bytes_of(turn: &Turn) -> usize {
    match turn {
        Turn::Reply(reply, results) => {
            let calls = reply.tool_calls.iter().map(|call| call.name.len() + call.arguments.len());
            reply.text.len()
                + calls.chain(results.iter().flatten().map(|text| text.len())).sum::<usize>()
        }
        Turn::Correction(text) | Turn::Printed(text) => text.len(),
    }
}

impl Run {
    /// The provider and model that the step is on now.
    pub(super) fn model_of<'b>(&self, step: StepId, brief: &'b Brief) -> (&'b Id, &'b str) {
        let reached =
            self[step].conversation.as_ref().map_or(0, |conversation| conversation.fallbacks);
        let (provider, model) =
            brief.agent.models().take(reached + 1).last().expect("a model's brief has a model");
        (provider, model.as_written())
    }

    /// Names the step's model, if that is a fallback.
    pub(super) fn stand_in(&self, step: StepId, brief: &Brief) -> Option<String> {
        let (provider, model) = self.model_of(step, brief);
        (self.conversation(step).fallbacks > 0).then(|| format!("{provider}/{model}"))
    }

    pub(super) fn prompt(&self, step: StepId, brief: &Brief) -> Prompt {
        let mut prompt = self.own_prompt(step, brief);
        let replaced = self.conversation(step).own_call.before.value.as_ref();
        if let Some(message) = replaced.and_then(|value| value.as_str()) {
            prompt.bytes = prompt.bytes - prompt.message.len() + message.len();
            prompt.message = message.into();
        }
        prompt
    }

    /// As it is before any hook replaces its message.
    pub(super) fn own_prompt(&self, step: StepId, brief: &Brief) -> Prompt {
        let conversation = self.conversation(step);
        let turns = |end| {
            conversation
                .visible(conversation.summarized..end, self.stand_in(step, brief).as_deref())
        };
        let mut prompt = match (conversation.summarizing, &brief.backing) {
            (None, Backing::Model { system, tools }) => Prompt {
                system: system.clone(),
                history: conversation.history.clone(),
                message: conversation.summary.as_ref().map_or(brief.message.clone(), |summary| {
                    let mut message = brief.message.to_string();
                    add_section(&mut message, "A summary of the conversation so far", summary);
                    message.into()
                }),
                turns: turns(conversation.turns.len()),
                tools: tools.iter().map(|tool| tool.spec.clone()).collect(),
                schema: brief.expects.schema().cloned(),
                bytes: brief.tool_bytes,
            },
            (end, _) => {
                let mut material = String::new();
                add_section(&mut material, "The task", &shortened(&brief.message, 2_000));
                conversation
                    .summary
                    .iter()
                    .for_each(|summary| add_section(&mut material, "The summary before", summary));
                for (asked, answered) in &conversation.history {
                    add_section(
                        &mut material,
                        "An earlier exchange",
                        &format!("{}\n\n{}", shortened(asked, 1_000), shortened(answered, 1_000)),
                    );
                }
                for turn in turns(end.unwrap_or_default()).iter().filter_map(Turn::to_json) {
                    add_section(&mut material, "A turn", &shortened(&turn.to_string(), 4_000));
                }
                Prompt {
                    system: Some(include_str!("prompts/summary.txt").into()),
                    message: material.into(),
                    ..Prompt::default()
                }
            }
        };
        let texts = prompt
            .history
            .iter()
            .flat_map(|(asked, answered)| [asked, answered])
            .chain(&prompt.system)
            .chain([&prompt.message]);
        prompt.bytes +=
            texts.map(|text| text.len()).chain(prompt.turns.iter().map(bytes_of)).sum::<usize>();
        prompt
    }

    /// Where the agent states its window: how far a prompt of `bytes` fills it, with the reply.
    pub(super) fn fullness(brief: &Brief, bytes: usize) -> f64 {
        let Some(window) = brief.agent.compaction().and_then(|context| context.window) else {
            return 0.0;
        };
        let reply = brief
            .agent
            .sampling
            .as_ref()
            .and_then(|sampling| sampling.max_tokens)
            .map_or(0, u64::from);
        estimate_tokens(bytes).saturating_add(reply) as f64 / window.get() as f64
    }

    /// The last resort, for a prompt that does not fit: halves the latest turn's longest results.
    pub(super) fn cut_latest(&mut self, step: StepId, brief: &Brief) -> bool {
        let conversation = self.conversation(step);
        let turn = conversation.latest_reply();
        let Some(Turn::Reply(_, results)) = conversation.turns.get(turn) else { return false };
        let longest = results.iter().flatten().map(|text| text.len()).max().unwrap_or(0);
        let bytes = (conversation.cut_of(turn).unwrap_or(longest) / 2).min(CUT_BYTES);
        let helps = bytes >= SHRUNK_BYTES
            && conversation.summarizing.is_none()
            && brief.agent.compaction().is_some();
        if helps {
            self.record(Fact::Compacted { step, how: Compaction::Cut { turn, bytes } });
        }
        helps
    }

    /// Takes the next step towards a smaller prompt, if there is one. The latest turn is kept whole.
    pub(super) fn compact(&mut self, step: StepId, brief: &Brief) -> bool {
        let conversation = self.conversation(step);
        let latest = conversation.latest_reply();
        let is_long = |turn: &Turn| matches!(turn, Turn::Reply(_, results) if results.iter().flatten().any(|text| text.len() > 2 * SHRUNK_BYTES));
        let old = conversation.summarized..latest;
        let how = match conversation.summarizing {
            _ if brief.agent.compaction().is_none() => None,
            // The material for a summary was itself too much, so half of it goes first.
            Some(end) => (old.start + 1..=(old.start + end) / 2)
                .rev()
                .find(|&at| matches!(conversation.turns[at], Turn::Reply(..)))
                .map(Compaction::SummarizeBefore),
            None if old
                .clone()
                .any(|at| at >= conversation.shrunk && is_long(&conversation.turns[at])) =>
            {
                Some(Compaction::ShrinkBefore(latest))
            }
            None => (!old.is_empty() || !conversation.history.is_empty())
                .then_some(Compaction::SummarizeBefore(latest)),
        };
        how.map(|how| self.record(Fact::Compacted { step, how })).is_some()
    }
}
