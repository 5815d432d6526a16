// A run's steps as a tree, and as a graph.

import { get } from "./api.js";
import { count, elapsed, tokens } from "./format.js";

/** @import { Glance, Usage } from "./api.js" */
/** @import { Box, Graph } from "./picture.js" */

/**
 * @typedef {{kind: string, name?: string, from: number, to: number | null,
 *   tokens?: [number, number], note?: string, failed?: boolean}} Span
 * @typedef {{parent: number | null, kind: string, name: string, detail: string, needs: number[],
 *   status: string, from: number | null, to: number | null, usage?: Usage, spans: Span[],
 *   reused?: boolean, superseded?: boolean}} Row
 * @typedef {Row & {at: number, children: Step[], total: Usage}} Step `total` takes in its children.
 * @typedef {{run: Glance, steps: Step[], nodes: Step[]}} Tree
 */

/** @param {string} id @returns {Promise<Tree>} */
export async function loadTree(id) {
  /** @type {{run: Glance, steps: Row[]}} */
  const { run, steps: rows } = await get(`ui/runs/${id}/steps`);
  /** @type {Step[]} */
  const steps = rows.map((row, at) => {
    const total = { model_calls: 0, input_tokens: 0, output_tokens: 0, ...row.usage };
    // What a cancel or a timeout cut off ends with its step.
    const to = row.to ?? run.to;
    for (const span of row.spans) span.to ??= to;
    return {
      ...row,
      to,
      at,
      children: [],
      total,
    };
  });
  for (const step of steps) steps[step.parent ?? -1]?.children.push(step);
  for (const { parent, total } of steps.toReversed()) {
    const sum = steps[parent ?? -1]?.total;
    if (!sum) continue;
    sum.model_calls += total.model_calls;
    sum.input_tokens += total.input_tokens;
    sum.output_tokens += total.output_tokens;
    if (total.cost !== undefined) sum.cost = (sum.cost ?? 0) + total.cost;
  }
  return { run, steps, nodes: steps.filter((step) => step.parent === null) };
}

/** Outermost first. @param {Tree} tree @param {Step} step @returns {Step[]} */
export function ancestors(tree, step) {
  const parent = tree.steps[step.parent ?? -1];
  return parent ? [...ancestors(tree, parent), parent] : [];
}

/** @param {Step} step @param {string} prefix Sets its key apart from those of other runs. @returns {Box} */
export function boxOf(step, prefix = "") {
  const { kind, name, status, children } = step;
  const used = tokens(step.total);
  const spent = [elapsed(step), used > 0 && `${count(used)} tok`].filter(Boolean).join(" · ");
  return {
    key: `${prefix}${step.at}`,
    kind,
    name,
    status,
    detail: step.superseded ? "superseded" : step.detail,
    aside: step.reused ? "reused" : spent,
    holds: children.length,
    isQuiet: children.every((child) => child.kind === "judge"),
    inner: children.length ? () => graphOf(children, prefix) : undefined,
  };
}

/** Beside their `needs`, a team's steps have an order that goes without saying. @param {Step[]} siblings @returns {Graph} */
export function graphOf(siblings, prefix = "") {
  const places = new Map(siblings.map((step, place) => [step.at, place]));
  /** @type {Graph["edges"]} */
  const edges = [];
  /** @param {number} from @param {Step} to */
  function join(from, to) {
    const [start, end] = [places.get(from), places.get(to.at)];
    if (start !== undefined && end !== undefined) edges.push([start, end, "needs"]);
  }
  /** @param {(step: Step) => boolean} isMember */
  function chain(isMember) {
    const members = siblings.filter(isMember);
    for (const [at, step] of members.entries()) join(members[at - 1]?.at ?? -1, step);
    return members.at(-1);
  }
  chain(({ kind, name }) => kind === "pass" && name.startsWith("round"));
  const planned = chain(({ kind }) => kind === "planning" || kind === "gate");
  const needed = new Set(siblings.flatMap((step) => step.needs));
  const synthesis = siblings.find(({ kind }) => kind === "synthesis");
  for (const step of siblings) {
    for (const need of step.needs) join(need, step);
    if (step.kind !== "task") continue;
    if (planned && !step.needs.length) join(planned.at, step);
    if (synthesis && !needed.has(step.at)) join(step.at, synthesis);
  }
  return { boxes: siblings.map((step) => boxOf(step, prefix)), edges };
}
