// One run: its graph, its timeline, and beside them whatever is selected.

import { cache, getExactly, post } from "./api.js";
import { canvas } from "./canvas.js";
import { decisionCard } from "./decision.js";
import { button, dialog, fill, h, section, show, sync, visible } from "./dom.js";
import { fireDialog } from "./fire.js";
import { count, moment } from "./format.js";
import { badge, blank, icon, iconButton } from "./icons.js";
import { here, link, note } from "./place.js";
import { changed, poll, versionOf } from "./pulse.js";
import { figures, spending, stepDetails } from "./step.js";
import { ancestors, graphOf, loadTree } from "./steps.js";
import { stream } from "./stream.js";
import { copy, failure, textSection } from "./text.js";
import { timeline } from "./timeline.js";

/** @import { Glance, Texts } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { StepTexts } from "./step.js" */
/** @import { Step, Tree } from "./steps.js" */

/** A run with more steps than this begins with its coordinators and loops closed. */
const OPEN_UP_TO = 40;

/** @param {string} id @param {string} [from] */
async function rerun(id, from) {
  location.assign(link(`runs/${(await post(`v1/runs/${id}/rerun`, { from })).id}`));
}

/** @param {string} id */
function confirmCancel(id) {
  const cancel = async () => {
    shown.close();
    await post(`v1/runs/${id}/cancel`).finally(changed);
  };
  const choices = [
    button("", () => shown.close(), "Keep it"),
    button("danger", cancel, "Cancel the run"),
  ];
  const warning = h("p", "muted", "Its calls are stopped. What it has finished is kept.");
  const shown = dialog("Cancel this run?", warning, h("div", "actions", ...choices));
}

/** @param {Glance} run @param {Texts} texts */
function heading({ id, target, status, to }, texts) {
  const actions =
    to === null
      ? [button("danger", () => confirmCancel(id), "Cancel")]
      : [
          button("", () => fireDialog(texts), "Edit and fire"),
          button("", () => rerun(id), icon("rerun"), "Rerun"),
        ];
  return h(
    "div",
    "title",
    h("a", { href: link("runs"), className: "muted" }, "Runs"),
    h("span", "muted", "/"),
    h("h1", {}, h("a", { href: link("", { target }) }, target)),
    badge(status),
    h("code", "muted id", id),
    iconButton("copy", "Copy the link", () => copy(location.href)),
    h("div", "actions", ...actions),
  );
}

/** @param {Texts} texts @param {Child} culprits */
const overview = (texts, culprits) =>
  h(
    "div",
    {},
    failure(texts.error),
    culprits,
    ...texts.warnings.slice(0, 20).map((warning) => h("div", "notice waiting", warning)),
    textSection("Output", texts.output),
    textSection("Goal", texts.goal),
    textSection("Input", texts.input),
    textSection("Started by", texts.cause?.event),
    textSection("Key", texts.key),
  );

/** @param {string} name An id, a prefix of one, or `last`. @param {AbortSignal} signal */
export function runPage(name, signal) {
  /** @type {Tree | undefined} */
  let tree;
  let selected = Number(here().fields.step ?? -1);
  let news = 0;
  /** @type {(id: string, version: string) => Promise<Tree>} */
  const treeOf = cache(1, loadTree);
  /** @type {(path: string, version: string) => Promise<Texts>} */
  const runTexts = cache(1, getExactly);
  /** @type {(path: string, version: string) => Promise<StepTexts>} */
  const stepTexts = cache(1, getExactly);

  const [title, totals, decisions, about] = [h("div"), h("div"), h("div"), h("div")];
  const [spent, speech, details] = [h("div"), h("div"), h("div")];
  const graph = canvas(
    signal,
    (box) => select(tree?.steps[Number(box?.key)], false),
    () => (tree?.steps.length ?? 0) <= OPEN_UP_TO,
  );
  const chart = timeline(signal, select);
  const live = stream(signal, lookAgain, drawSpeech);

  function lookAgain() {
    news++;
    wake(false);
  }

  /** @param {Step | undefined} step */
  function select(step, inGraph = true) {
    selected = step?.at ?? -1;
    note({ step: step?.at });
    chart.select(step);
    const around = tree && step ? ancestors(tree, step).map(({ at }) => `${at}`) : [];
    if (inGraph) graph.select(step && `${step.at}`, around);
    drawPanel();
  }

  /** Streamed text is shown for as long as its call is under way. */
  function drawSpeech() {
    const speaking = [...live.speech].flatMap(([at, { text }]) => {
      const step = tree?.steps[at];
      if (step?.to) live.speech.delete(at);
      const isAtIt = step?.spans.some(({ kind, to }) => kind === "model" && to === null);
      return step && isAtIt && (selected < 0 || selected === at) ? [{ step, text }] : [];
    });
    const shown = speaking.slice(0, 4);
    sync(
      speech,
      shown.map(({ step }) => [
        `${step.at}`,
        () => section(`${step.name} is writing`, h("pre", "prose speech")),
      ]),
    );
    for (const [at, element] of speech.querySelectorAll("pre").entries()) {
      element.textContent = visible(shown[at]?.text ?? "");
      element.scrollTop = element.scrollHeight;
    }
  }

  /** @param {Step} step */
  const to = (step) => button("link", () => select(tree?.steps[step.at]), step.name);

  /** @param {Tree} of */
  function culprits(of) {
    const failed = of.steps.filter(({ status }) => status === "failed").slice(0, 12);
    return failed.length > 0 && h("div", "tags", h("span", "muted", "Failed"), ...failed.map(to));
  }

  /** @param {Tree} of @param {Step} step */
  function stepHeading(of, step) {
    const needs = step.needs.slice(0, 30).flatMap((need) => of.steps[need] ?? []);
    const canRerun = step.parent === null && of.run.to !== null;
    return h(
      "header",
      {},
      h("div", "crumbs", ...ancestors(of, step).map(to)),
      h(
        "div",
        "spread",
        h("h2", {}, step.name),
        iconButton("close", "Back to the run", () => select(undefined)),
      ),
      h(
        "div",
        "tags",
        badge(step.status),
        step.reused && h("span", "chip", "reused"),
        h("span", "muted", step.detail),
        canRerun &&
          button("small", () => rerun(of.run.id, step.name), icon("rerun"), "Rerun from here"),
      ),
      needs.length > 0 &&
        h(
          "div",
          "tags",
          h("span", "muted", "After"),
          ...needs.map(to),
          step.needs.length > needs.length && "…",
        ),
    );
  }

  async function drawPanel() {
    if (!tree) return;
    const [of, { run }, step] = [tree, tree, tree.steps[selected]];
    const version = `${[run.status, run.to, run.decisions]}`;
    const texts = await runTexts(`ui/runs/${run.id}/texts`, version);
    const progress =
      step &&
      `${[step.status, step.from, step.spans.map(({ to }) => to), step.children.filter(({ kind, to }) => kind === "judge" && to).length, step.children.length > 0]}`;
    const own = step && (await stepTexts(`ui/runs/${run.id}/steps/${step.at}`, `${progress}`));
    if (of !== tree || step !== of.steps[selected]) return;
    show(title, version, () => heading(run, texts));
    sync(
      decisions,
      texts.decisions.slice(0, 20).map((open) => [open.id, () => decisionCard(run.id, open)]),
    );
    sync(about, step ? [[`${[step.at, step.status, run.to]}`, () => stepHeading(of, step)]] : []);
    fill(spent, [step && figures(spending(step, step.total))]);
    if (step && own) show(details, [step.at, progress], () => stepDetails(step, own));
    else show(details, run.to, () => overview(texts, culprits(of)));
    drawSpeech();
  }

  async function refresh() {
    const [isFirst, before] = [!tree, tree?.run];
    const id = before?.id ?? name;
    tree = await treeOf(id, `${versionOf(id, before?.status ?? "")} ${news}`);
    if (signal.aborted) return;
    const { run } = tree;
    // A shared link must name this run, whatever `last` means by then.
    if (isFirst) history.replaceState(null, "", link(`runs/${run.id}`, here().fields));
    if (run.to === null) live.follow(run.id, run.position);
    else if (run.position === drawn) return;
    const done = `${count(run.done)} / ${count(run.nodes)}`;
    fill(totals, [
      figures([["Started", moment(run.from)], ["Nodes", done], ...spending(run, run.usage)]),
    ]);
    chart.update(tree);
    await Promise.all([graph.update(graphOf(tree.nodes)), drawPanel()]);
    if (drawn < 0 && selected >= 0) select(tree.steps[selected]);
    drawn = run.position;
  }

  let drawn = -1;
  const stage = h("div", "stage", graph.element, chart.element);
  const views = ["both", "graph", "timeline"].map((value) =>
    Object.assign(
      button("", () => arrange(value), value),
      { value },
    ),
  );
  /** @param {string} view */
  function arrange(view) {
    note({ view: view === "both" ? null : view });
    stage.dataset.view = view;
    for (const each of views) each.ariaPressed = `${each.value === view}`;
  }
  arrange(here().fields.view ?? "both");
  const switcher = h("div", { className: "segments", role: "group", ariaLabel: "View" }, ...views);
  const panel = h(
    "aside",
    { className: "panel", ariaLabel: "Details" },
    decisions,
    about,
    spent,
    speech,
    details,
  );
  const page = h(
    "div",
    "run",
    h("header", {}, title, h("div", "spread", totals, switcher)),
    h("div", "split", stage, panel),
  );
  addEventListener("changed", lookAgain, { signal });
  const wake = poll(signal, refresh, ({ status, message }) => {
    if (status < 500) page.replaceWith(blank("runs", "This run cannot be shown", message));
  });
  return page;
}
