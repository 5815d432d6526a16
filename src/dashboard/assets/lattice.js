// The lattice as the files have it, lit by the latest run of each target.

import { cache, get, query } from "./api.js";
import { canvas } from "./canvas.js";
import { button, fill, h, section, show, sync } from "./dom.js";
import { fireDialog } from "./fire.js";
import { ago, counted } from "./format.js";
import { badge, blank, icon, iconButton } from "./icons.js";
import { here, link, note } from "./place.js";
import { poll, pulse, versionOf } from "./pulse.js";
import { glance } from "./runs.js";
import { boxOf, loadTree } from "./steps.js";

/** @import { Found, Glance } from "./api.js" */
/** @import { Box, Graph } from "./picture.js" */
/** @import { Project } from "./pulse.js" */
/** @import { Step, Tree } from "./steps.js" */

/**
 * @typedef {{kind: string, name: string, detail: string, description: string | null,
 *   marks: string[], tools: string[]}} Vertex
 * @typedef {{vertices: Vertex[], edges: Graph["edges"]}} Diagram
 * @typedef {Map<string, {run: string, step: Step}>} Latest By a node's name.
 */

const LIT_TARGETS = 8;
const RECENT = 8;

/** @param {Vertex} vertex */
const keyOf = ({ kind, name }) => `${kind}:${name}`;

/** @param {Vertex} vertex */
const isAgent = ({ kind }) => kind === "node" || kind === "coordinator";

/** @param {Vertex} vertex @returns {Box} */
function plainBox(vertex) {
  const { kind, name, detail, marks } = vertex;
  return { key: keyOf(vertex), kind, name, detail: detail || kind, aside: marks.join(" ") };
}

/** Workers are inside their coordinator, which shows its tasks once it has had any.
 * @param {Diagram} diagram @param {Latest} latest @returns {Graph} */
function graphOf({ vertices, edges }, latest) {
  const teams = Map.groupBy(
    edges.filter((edge) => edge[2] === "team"),
    ([from]) => from,
  );
  const outer = [...vertices.entries()].filter(([, { kind }]) => kind !== "worker");
  const places = new Map(outer.map(([at], place) => [at, place]));
  const boxes = outer.map(([at, vertex]) => {
    const [box, ran] = [plainBox(vertex), isAgent(vertex) ? latest.get(vertex.name) : undefined];
    const { status, holds, inner } = ran ? boxOf(ran.step, `${ran.run}/`) : {};
    const workers = (teams.get(at) ?? []).flatMap(([, to]) =>
      vertices.slice(to, to + 1).map(plainBox),
    );
    for (const worker of workers) worker.key += `:${vertex.name}`;
    if (inner || !workers.length) return { ...box, status, holds, inner };
    return { ...box, status, holds: workers.length, inner: () => ({ boxes: workers, edges: [] }) };
  });
  return {
    boxes,
    edges: edges.flatMap(([from, to, kind]) => {
      const [start, end] = [places.get(from), places.get(to)];
      return start === undefined || end === undefined ? [] : [[start, end, kind]];
    }),
  };
}

/** @param {Project} project */
function problems({ errors, warnings, held_by }) {
  /** @param {string} look @param {string} summary @param {string[]} all */
  const list = (look, summary, all) =>
    all.length > 0 &&
    h(
      "details",
      { className: `notice ${look}`, open: look === "failed" && !here().fields.target },
      h("summary", {}, summary),
      ...all.slice(0, 100).map((each) => h("pre", {}, each)),
    );
  const held = held_by ? ` No run begins until ${held_by} is fixed.` : "";
  return h(
    "div",
    "problems",
    list("failed", `The files have ${counted(errors.length, "error")}.${held}`, errors),
    list("waiting", counted(warnings.length, "warning"), warnings),
  );
}

/** @param {Glance} run */
const recentRun = ({ id, status, target, goal, from }) =>
  h(
    "a",
    { href: link(`runs/${id}`), className: `recent ${status}`, title: status },
    icon(status),
    h("b", {}, target),
    h("small", {}, ago(from)),
    h("span", {}, goal),
  );

/** @param {AbortSignal} signal */
export function latticePage(signal) {
  const { target } = here().fields;
  let selected = here().fields.node;
  /** @type {Diagram} */
  let diagram = { vertices: [], edges: [] };
  /** @type {Latest} */
  let latest = new Map();
  /** @type {(path: string, edition: string) => Promise<Diagram>} */
  const diagramOf = cache(1, get);
  /** @type {(id: string, version: unknown) => Promise<Tree>} */
  const treeOf = cache(LIT_TARGETS, loadTree);
  const [targets, notices, empty] = [
    h("nav", { className: "targets", ariaLabel: "Workflows" }),
    h("div"),
    h("div", "cover"),
  ];
  const [about, recent] = [h("div"), h("div")];
  const graph = canvas(
    signal,
    onSelect,
    () => target !== undefined && diagram.vertices.length <= 12,
  );

  /** @param {Box | undefined} box */
  function onSelect(box) {
    selected = box?.key;
    note({ node: selected });
    drawAbout(box);
  }

  /** @param {string} key */
  function select(key) {
    graph.select(key || undefined);
    onSelect(key ? { key, kind: "", name: "", detail: "" } : undefined);
  }

  /** @param {Vertex} vertex @param {number} at */
  function vertexPanel(vertex, at) {
    const { kind, name, detail, description, marks, tools } = vertex;
    /** @param {string} heading @param {0 | 1} own @param {boolean} isTeam */
    function neighbours(heading, own, isTeam) {
      const edges = diagram.edges.filter(
        (edge) => edge[own] === at && (edge[2] === "team") === isTeam,
      );
      const others = edges
        .slice(0, 50)
        .flatMap((edge) => diagram.vertices[edge[own ? 0 : 1]] ?? []);
      const links = others.map((other) =>
        button("chip", () => select(keyOf(other)), icon(other.kind), other.name),
      );
      return (
        links.length > 0 &&
        section(heading, h("div", "tags", ...links, edges.length > links.length && "…"))
      );
    }
    const ran = isAgent(vertex) && latest.get(name);
    const fire = button("small", () => fireDialog({ target: name }), icon("fire"), `Fire ${name}`);
    return h(
      "div",
      {},
      h(
        "div",
        "spread",
        h("h2", {}, name),
        iconButton("close", "Clear the selection", () => select("")),
      ),
      h(
        "div",
        "tags",
        ...[kind, ...marks].map((mark) => h("span", "chip", mark)),
        h("span", "muted", detail),
      ),
      description && h("p", {}, description),
      (isAgent(vertex) || kind === "workflow") && h("p", {}, fire),
      ran &&
        section(
          "Latest run",
          h(
            "div",
            "tags",
            badge(ran.step.status),
            h("a", { href: link(`runs/${ran.run}`, { step: ran.step.at }) }, "Open it"),
          ),
        ),
      neighbours("After", 1, false),
      neighbours("Leads to", 0, false),
      neighbours("Workers", 0, true),
      neighbours("Works for", 1, true),
      tools.length > 0 &&
        section("Tools", h("div", "tags", ...tools.map((tool) => h("code", "chip", tool)))),
    );
  }

  function wholePanel() {
    const { workflows, agents } = pulse.project;
    const kinds = Map.groupBy(diagram.vertices, ({ kind }) => kind);
    const { description } = [...workflows, ...agents].find(({ id }) => id === target) ?? {};
    const sizes = [...kinds].map(([kind, all]) =>
      h("span", "chip", icon(kind), counted(all.length, kind)),
    );
    const fire =
      target && button("small", () => fireDialog({ target }), icon("fire"), `Fire ${target}`);
    return h(
      "div",
      {},
      h("h2", {}, target ?? "Everything"),
      description && h("p", {}, description),
      h("div", "tags", ...sizes),
      fire && h("p", {}, fire),
    );
  }

  /** @param {Box} [box] */
  function drawAbout(box) {
    const [run, step] = selected?.split("/") ?? [];
    if (step) {
      if (!box) return;
      const open = h("a", { href: link(`runs/${run}`, { step }) }, "Open this step in its run");
      return show(about, selected, () =>
        h("div", {}, h("h2", {}, box.name), h("p", "muted", box.detail), open),
      );
    }
    const at = diagram.vertices.findIndex((vertex) =>
      `${selected}:`.startsWith(`${keyOf(vertex)}:`),
    );
    const vertex = diagram.vertices[at];
    const ran = vertex && latest.get(vertex.name);
    const version = [
      pulse.edition,
      diagram.edges.length,
      diagram.vertices.length,
      at,
      ran?.run,
      ran?.step.status,
    ];
    show(about, version, () => (vertex ? vertexPanel(vertex, at) : wholePanel()));
  }

  function drawProject() {
    /** @param {string} [id] */
    const entry = (id) =>
      h(
        "a",
        {
          href: link("", { target: id }),
          title: id ?? "",
          ariaCurrent: id === target ? "page" : null,
        },
        icon(id ? "workflow" : "coordinator"),
        h("span", {}, id ?? "Everything"),
      );
    const entries = () => pulse.project.workflows.map(({ id }) => entry(id));
    const heading = pulse.project.workflows.length > 0 && h("h3", {}, "Workflows");
    show(targets, pulse.edition, () => h("div", {}, entry(), heading, ...entries()));
    show(notices, pulse.edition, () => problems(pulse.project));
  }

  /** @type {unknown[]} */
  let drawn = [];
  async function refresh() {
    drawProject();
    diagram = await diagramOf(`ui/diagram${query({ target })}`, pulse.edition);
    const advice = [
      "Put a YAML file in ",
      h("code", {}, "workflows/"),
      ", or run ",
      h("code", {}, "lattice init"),
      ". It appears here when it is saved.",
    ];
    fill(empty, [!diagram.vertices.length && blank("coordinator", "No agents yet", ...advice)]);
    /** @type {Found} */
    const { runs } = await get(`ui/runs${query({ target, limit: 50 })}`);
    const newest = [...Map.groupBy(runs, (run) => run[2]).values()].slice(0, LIT_TARGETS);
    // A run that waits its turn has nothing to show yet.
    const lit = newest.flatMap((all) =>
      all.filter(([, status]) => status !== "queued").slice(0, 1),
    );
    const trees = await Promise.all(lit.map(([id, status]) => treeOf(id, versionOf(id, status))));
    const sources = [diagram, ...trees];
    if (sources.length !== drawn.length || sources.some((source, at) => source !== drawn[at])) {
      latest = new Map(
        trees
          .toReversed()
          .flatMap(({ run, nodes }) => nodes.map((step) => [step.name, { run: run.id, step }])),
      );
      await graph.update(graphOf(diagram, latest));
      if (!drawn.length && selected) graph.select(selected);
      drawn = sources;
    }
    drawAbout();
    const glances = (await Promise.all(runs.slice(0, RECENT).map(glance))).flatMap(
      (run) => run ?? [],
    );
    /** @type {[string, () => Element][]} */
    const rows = glances.map((run) => [
      `${[run.id, run.status, ago(run.from)]}`,
      () => recentRun(run),
    ]);
    sync(recent, rows.length ? rows : [["", () => h("p", "muted", "None yet.")]]);
  }
  poll(signal, refresh, ({ message }) =>
    fill(empty, [blank("failed", "This cannot be drawn", message)]),
  );

  const all = h("a", { href: link("runs", { target }) }, "See all");
  const runs = section(h("span", "spread", "Recent runs", all), recent);
  const panel = h("aside", { className: "panel slim", ariaLabel: "Details" }, about, runs);
  graph.element.append(empty);
  return h("div", "split", targets, h("div", "stage", notices, graph.element), panel);
}
