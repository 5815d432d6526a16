//! Keeps a run away from a program that lacks its plugins, where its calls would only fail.

use super::{Core, Engine};
use crate::config::{Definition, Policy, Provider, Tool};
use crate::failure::Result;
use std::sync::Arc;

impl Engine {
    pub fn find_plugins<'a>(
        &self,
        providers: impl Iterator<Item = &'a Arc<Provider>>,
        tools: impl Iterator<Item = &'a Arc<Tool>>,
        policy: &Policy,
    ) -> Result<()> {
        let own = &self.0.options.plugins;
        providers
            .flat_map(|it| &it.plugin)
            .try_for_each(|name| own.providers.find(name).map(drop))?;
        tools.flat_map(|it| &it.plugin).try_for_each(|name| own.tools.find(name).map(drop))?;
        let mut hooks = policy.hooks.iter().flat_map(|it| &it.plugin);
        hooks.try_for_each(|name| own.hooks.find(name).map(drop))
    }
}

impl Core {
    pub(super) fn check_plugins(&self, definition: &Definition) -> Result<()> {
        let Definition { providers, tools, .. } = definition;
        self.engine().find_plugins(providers.values(), tools.values(), &self.policy)
    }
}
