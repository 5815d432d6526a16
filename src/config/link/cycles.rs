//! Finds nodes that depend on themselves, and workflows that hold themselves.

use super::{Linker, Section};
use crate::graph;

impl Linker<'_, '_> {
    pub(super) fn nesting_cycles(&mut self) {
        let (lattice, workflows) = (self.lattice, &self.lattice.workflows);
        if lattice.agents.values().all(|agent| agent.workflow.is_none()) {
            return;
        }
        let callers = |at: usize| {
            lattice
                .nodes_of(&workflows[at])
                .into_iter()
                .filter_map(|node| Some((node, workflows.get_index_of(node.workflow.as_ref()?)?)))
        };
        let needs = (0..workflows.len()).map(|at| callers(at).map(|(_, inner)| inner).collect());
        for cycle in graph::cycles(&needs.collect::<Vec<_>>()) {
            let nodes: Vec<_> = cycle
                .windows(2)
                .filter_map(|pair| callers(pair[0]).find(|(_, inner)| *inner == pair[1]))
                .map(|(node, _)| node)
                .collect();
            let path: Vec<&str> = cycle.iter().map(|&at| &*workflows[at].id).collect();
            let error = nodes[0]
                .place
                .at()
                .key("workflow")
                .error(format!("workflows form a cycle: {}", path.join(" → ")));
            let homes: Vec<_> = cycle
                .iter()
                .filter_map(|&at| {
                    Some(self.notes.homes.get(&(Section::Workflow, workflows[at].id.clone()))?.0)
                })
                .collect();
            self.fault(
                &(Section::Agent, nodes[0].id.clone()),
                error.help("a workflow cannot hold itself; to loop, use `repeat`"),
                nodes.iter().map(|node| &node.id),
            )
            .files
            .extend(homes);
        }
    }

    pub(super) fn cycles(&mut self) {
        let agents = &self.lattice.agents;
        let needs = agents.values().map(|agent| {
            agent.depends_on.iter().filter_map(|id| agents.get_index_of(id)).collect()
        });
        for cycle in graph::cycles(&needs.collect::<Vec<_>>()) {
            let (first, ids) = (&agents[cycle[0]], cycle.iter().map(|&index| &agents[index].id));
            let path: Vec<&str> = ids.clone().map(|id| &**id).collect();
            let error = first
                .place
                .at()
                .key("depends_on")
                .item(path[1])
                .error(format!("dependencies form a cycle: {}", path.join(" → ")));
            self.fault(
                &(Section::Agent, first.id.clone()),
                error.help("remove one of these dependencies"),
                ids,
            );
        }
    }
}
