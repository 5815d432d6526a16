// Where a run's time and tokens went. Only the rows in sight are elements.

import { fill, h, styled, sync } from "./dom.js";
import { cost, count, duration, elapsed, tokens } from "./format.js";
import { icon } from "./icons.js";
import { covered, lengthOf, scaleOf } from "./scale.js";
import { ancestors } from "./steps.js";

/** @import { Span, Step, Tree } from "./steps.js" */

const ROW = 30;
const KINDS = { model: "Model", tool: "Tools", command: "Commands", person: "People" };

/** What the other orders rank by. Each is a step's own, so that nothing counts twice. @type {Record<string, (step: Step) => number>} */
const RANKS = {
  Slowest: (step) => lengthOf(covered(step.spans, Date.now())),
  "Most tokens": (step) => tokens(step.usage),
};

/** A step waits for its approval before it starts. @param {Step} step */
const startOf = (step) => step.from ?? step.spans[0]?.from ?? Number.MAX_VALUE;

/** @param {Span} span */
export function describe({ kind, name, tokens: used, note }) {
  const words = [kind === "person" ? "decision" : kind, name].filter(Boolean).join(": ");
  return [words, used && `${count(used[0])} in, ${count(used[1])} out`, note]
    .filter(Boolean)
    .join(" · ");
}

/** @param {AbortSignal} signal @param {(step: Step | undefined) => void} onSelect */
export function timeline(signal, onSelect) {
  /** @type {{tree: Tree, scale: ReturnType<typeof scaleOf>, mostTokens: number} | undefined} */
  let known;
  /** @type {[step: Step, depth: number][]} */
  let rows = [];
  /** @type {number | undefined} */
  let selected;
  /** @type {Set<number>} */
  const closed = new Set();
  const order = h(
    "select",
    { ariaLabel: "Order" },
    ...["In order", ...Object.keys(RANKS)].map((name) => new Option(name)),
  );
  const [legend, axis, body] = [h("div", "legend"), h("div", "track"), h("div", "rows")];
  const port = h(
    "div",
    { className: "scroller", tabIndex: 0, role: "tree", ariaLabel: "Timeline" },
    body,
  );

  /** @param {string} className @param {number} from @param {number | null} to */
  function bar(className, from, to, title = "") {
    const [left = 0, right = 0] = [from, to ?? Date.now()].map((time) => known?.scale.place(time));
    return styled(h("i", { className, title }), { left: `${left}%`, width: `${right - left}%` });
  }

  /** @param {Step} step @param {number} depth @param {number} place */
  function rowElement(step, depth, place) {
    const isRanked = order.value in RANKS;
    const [usage, opens] = [
      isRanked ? step.usage : step.total,
      step.children.length > 0 && !isRanked,
    ];
    const used = tokens(usage);
    const share = `${Math.min(100, (100 * used) / (known?.mostTokens || 1))}%`;
    const track = h("div", "track");
    fill(track, [
      ...(known?.scale.pauses ?? []).map(([from, to]) => bar("pause", from, to)),
      step.from !== null && bar("whole", step.from, step.to),
      ...step.spans.map((span) =>
        bar(
          `span span-${span.kind} ${span.failed ? "spoilt" : ""}`,
          span.from,
          span.to,
          `${describe(span)} · ${elapsed(span)}`,
        ),
      ),
    ]);
    const name = h(
      "div",
      "name",
      h("span", "opener", opens && icon("open")),
      icon(step.status),
      h("span", { title: step.name }, step.name),
      h("small", {}, step.reused ? "reused" : step.detail),
    );
    const element = h(
      "div",
      {
        id: `row-${step.at}`,
        className: `row ${step.status}`,
        role: "treeitem",
        ariaLabel: `${step.name}, ${step.status}`,
        ariaLevel: `${depth + 1}`,
        ariaSelected: `${step.at === selected}`,
        ariaExpanded: opens ? `${!closed.has(step.at)}` : null,
      },
      styled(name, { "padding-left": `${Math.min(depth, 8) * 14}px` }),
      track,
      h("div", "number", elapsed(step)),
      styled(h("div", "number share", used > 0 && count(used)), { "--share": share }),
      h("div", "number", cost(usage)),
    );
    return styled(element, { top: `${place * ROW}px` });
  }

  function draw() {
    const first = Math.max(0, Math.floor(port.scrollTop / ROW) - 5);
    const inSight = rows.slice(first, first + Math.ceil(port.clientHeight / ROW) + 10);
    const version = [known?.tree.run.position, known?.scale.end, order.value];
    sync(
      body,
      inSight.map(([step, depth], at) => [
        `${[...version, step.at, first + at, step.at === selected, closed.has(step.at)]}`,
        () => rowElement(step, depth, first + at),
      ]),
    );
    port.setAttribute("aria-activedescendant", selected === undefined ? "" : `row-${selected}`);
  }

  function list() {
    const rank = RANKS[order.value];
    /** @param {Step[]} steps @param {number} depth @returns {[Step, number][]} */
    const unfold = (steps, depth) =>
      steps
        .toSorted((a, b) => startOf(a) - startOf(b))
        .flatMap((step) => [
          [step, depth],
          ...(closed.has(step.at) ? [] : unfold(step.children, depth + 1)),
        ]);
    const ranked =
      rank &&
      known?.tree.steps.map((step) => ({ step, by: rank(step) })).filter(({ by }) => by > 0);
    rows =
      ranked?.sort((a, b) => b.by - a.by).map(({ step }) => [step, 0]) ??
      unfold(known?.tree.nodes ?? [], 0);
    styled(body, { height: `${rows.length * ROW}px` });
    draw();
  }

  /** @param {Step | undefined} step */
  function select(step) {
    selected = step?.at;
    for (const { at } of known && step ? ancestors(known.tree, step) : []) closed.delete(at);
    list();
    const top = rows.findIndex(([{ at }]) => at === selected) * ROW;
    if (top >= 0)
      port.scrollTop = Math.min(top, Math.max(port.scrollTop, top + ROW - port.clientHeight));
  }

  /** @param {Step | undefined} step */
  function toggle(step, open = closed.has(step?.at ?? -1)) {
    if (step && open) closed.delete(step.at);
    else if (step) closed.add(step.at);
    list();
  }

  // Not a click, which is lost if a refresh replaces the row while the button is down.
  body.onmousedown = (event) => {
    const step = rows[Math.floor((event.clientY - body.getBoundingClientRect().top) / ROW)]?.[0];
    const isOpener = event.target instanceof Element && event.target.closest(".opener svg");
    event.preventDefault();
    port.focus();
    if (isOpener) toggle(step);
    else onSelect(step);
  };
  port.onkeydown = (event) => {
    const place = rows.findIndex(([{ at }]) => at === selected);
    const step = rows[place]?.[0];
    /** @param {number} to */
    const go = (to) => onSelect(rows[Math.max(0, Math.min(rows.length - 1, to))]?.[0]);
    const act = {
      ArrowDown: () => go(place + 1),
      ArrowUp: () => go(place - 1),
      Home: () => go(0),
      End: () => go(Infinity),
      ArrowLeft: () => toggle(step, false),
      ArrowRight: () => toggle(step, true),
      Enter: () => toggle(step),
      Escape: () => onSelect(undefined),
    }[event.key];
    if (!act || event.altKey) return;
    event.preventDefault();
    act();
  };
  port.onscroll = draw;
  order.onchange = () => {
    port.scrollTop = 0;
    list();
  };
  const watcher = new ResizeObserver(draw);
  watcher.observe(port);
  signal.addEventListener("abort", () => watcher.disconnect());

  /** @param {Tree} tree */
  function update(tree) {
    const scale = scaleOf(tree);
    known = {
      tree,
      scale,
      mostTokens: tree.nodes.reduce((most, { total }) => Math.max(most, tokens(total)), 0),
    };
    const spans = Map.groupBy(
      tree.steps.flatMap((step) => step.spans),
      (span) => span.kind,
    );
    const totals = Object.entries(KINDS).map(([kind, label]) => {
      const time = duration(lengthOf(covered(spans.get(kind) ?? [], scale.end)));
      return spans.has(kind) && h("span", {}, h("i", `span-${kind}`), label, h("b", {}, time));
    });
    fill(legend, [
      ...totals,
      scale.pauses.length > 0 && h("span", {}, h("i", "pause"), "Idle, drawn short"),
    ]);
    fill(
      axis,
      scale.ticks.map((time) =>
        styled(h("span", {}, duration(time - scale.start)), { left: `${scale.place(time)}%` }),
      ),
    );
    list();
  }

  const head = h(
    "div",
    "row head",
    h("div", "name", "Step"),
    axis,
    ...["Time", "Tokens", "Cost"].map((name) => h("div", "number", name)),
  );
  return {
    element: h("div", "timeline", h("header", {}, legend, order), head, port),
    update,
    select,
  };
}
