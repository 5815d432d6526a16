//! Core memory: labelled blocks that are in every prompt. An edit reads and writes under the engine's
//! lock, so parallel edits of a shared block lose nothing.

use super::Amendment;
use crate::config::{Block, Builtin};
use crate::digest::Digest;
use crate::failure::{Code, Result};
use crate::journal::Journal;
use crate::run::Mind;
use crate::text::{excerpt, listing};
use crate::tool::{replace_once, text_of};
use serde_json::Value;

impl Mind {
    fn home_of(&self, block: &Block) -> Digest {
        super::digest(if block.shared { "" } else { &self.agent }, &self.scope)
    }

    fn block(&self, label: &str) -> Result<&Block> {
        let blocks = &self.settings.core.blocks;
        blocks.iter().find(|block| *block.label == *label).ok_or_else(|| {
            Code::NotFound.because(format!(
                "there is no block `{}`; there are {}",
                excerpt(label, 60),
                listing(blocks.iter().map(|block| &block.label))
            ))
        })
    }

    pub fn value_of(&self, block: &Block, journal: &Journal) -> Result<String> {
        Ok(journal.block(self.home_of(block), &block.label)?.unwrap_or(block.value.clone()))
    }

    /// The blocks as a prompt shows them.
    pub fn core(&self, journal: &Journal) -> Result<String> {
        let shown = self.settings.core.blocks.iter().map(|block| {
            let purpose = block
                .description
                .as_ref()
                .map(|purpose| format!(" ({purpose})"))
                .unwrap_or_default();
            let value = Some(self.value_of(block, journal)?).filter(|value| !value.is_empty());
            Ok(format!("### {}{purpose}\n{}", block.label, value.as_deref().unwrap_or("(empty)")))
        });
        Ok(shown.collect::<Result<Vec<_>>>()?.join("\n\n"))
    }

    /// What the call `by` of one of the `core_memory_` tools changes, and what the model is told.
    pub fn edit(
        &self,
        tool: Builtin,
        arguments: &Value,
        by: Digest,
        journal: &Journal,
    ) -> Result<(Amendment, String)> {
        let text = |name| text_of(arguments, name);
        let block = self.block(text("label").trim())?;
        let before = self.value_of(block, journal)?;
        let length_before = before.chars().count();
        let after = match tool {
            Builtin::CoreMemorySet => text("value").to_owned(),
            Builtin::CoreMemoryReplace => replace_once(&before, text("old"), text("new"))?,
            // So that a step which is started over does not say it twice.
            _ if format!("\n{before}\n").contains(&format!("\n{}\n", text("content").trim())) => {
                before
            }
            _ => format!("{before}\n{}", text("content").trim()).trim().to_owned(),
        };
        let (length, Block { label, limit, .. }) = (after.chars().count(), block);
        // A block is over its limit when that was lowered, and must be able to shrink by steps.
        if length > length_before.max(limit.get() as usize) {
            return Err(Code::TooLarge.because(format!("`{label}` would have {length} characters, and holds {limit}; shorten what it has first")));
        }
        let told = format!("Saved. `{label}` has {length} of its {limit} characters.");
        Ok((self.rewrite(block, Some(after), Some(by)), told))
    }

    /// Puts the block back to its declared value.
    pub fn forget_block(&self, label: &str) -> Result<Amendment> {
        Ok(self.rewrite(self.block(label)?, None, None))
    }

    fn rewrite(&self, block: &Block, value: Option<String>, by: Option<Digest>) -> Amendment {
        let (mind, home, label) = (self.clone(), self.home_of(block), block.label.to_string());
        Amendment::Block { mind, home, label, value, by }
    }
}
