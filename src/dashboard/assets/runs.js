import { cache, get, query } from "./api.js";
import { button, h, show, sync } from "./dom.js";
import { fireDialog } from "./fire.js";
import { ago, cost, count, elapsed, moment, shortId, tokens } from "./format.js";
import { badge, blank, icon } from "./icons.js";
import { here, link, note } from "./place.js";
import { poll, pulse, versionOf } from "./pulse.js";

/** @import { Found, Glance, Listed } from "./api.js" */

const PAGE = 25;
const STATUSES = ["running", "waiting", "queued", "completed", "partial", "failed", "cancelled"];
const COLUMNS = ["Status", "Target", "Goal", "Nodes", "Started", "Time", "Tokens", "Cost", "Run"];

/** @type {(id: string, version: unknown) => Promise<Glance>} */
const glanceAt = cache(200, (id) => get(`ui/runs/${id}`));

/** Nothing if the run has just been pruned. @param {Listed} run */
export const glance = ([id, status]) => glanceAt(id, versionOf(id, status)).catch(() => undefined);

/**
 * The daemon reads a bounded part of its index for each request, so a rare kind takes several.
 * Yields what is known after each, and whether that is all.
 * @param {Record<string, string>} fields @returns {AsyncGenerator<Found & {isWhole: boolean}>}
 */
async function* find({ status, target, before }) {
  const found = { runs: /** @type {Listed[]} */ ([]), next: before ?? null, isWhole: false };
  while (!found.isWhole) {
    const limit = PAGE - found.runs.length;
    const part = await get(`ui/runs${query({ status, target, before: found.next, limit })}`);
    found.runs.push(...part.runs);
    yield Object.assign(found, {
      next: part.next,
      isWhole: !part.next || found.runs.length === PAGE,
    });
  }
}

/** @param {Listed} listed */
function row([id, , target]) {
  const href = link(`runs/${id}`);
  const cells = COLUMNS.map(() => h("td"));
  cells[1]?.append(h("a", { href }, target));
  cells[8]?.append(h("code", { title: id }, shortId(id)));
  const element = h("tr", { id }, ...cells);
  element.onclick = (event) => {
    const isOwn = !(event.target instanceof HTMLAnchorElement) && getSelection()?.isCollapsed;
    if (isOwn) location.assign(href);
  };
  return element;
}

/** The link is left alone, since it may have the focus. @param {Listed} listed @param {Glance} [run] */
function update([id, status], run) {
  const asks = run?.status === "running" && run.decisions.length > 0;
  const contents = [
    () =>
      h(
        "span",
        {},
        badge(run?.status ?? status),
        asks && h("span", "count waiting", `${run.decisions.length}`),
      ),
    null,
    run &&
      (() => h("span", {}, run.event && h("span", "chip", icon("event"), run.event), run.goal)),
    run && `${count(run.done)} / ${count(run.nodes)}`,
    run && (() => h("span", { title: moment(run.from) }, ago(run.from))),
    run && elapsed(run),
    run && (tokens(run.usage) ? count(tokens(run.usage)) : "–"),
    run && (cost(run.usage) || "–"),
  ];
  for (const [at, content] of contents.entries()) {
    const cell = document.getElementById(id)?.children[at];
    const key = [status, run?.position, run && ago(run.from)];
    if (cell && typeof content === "function") show(cell, key, content);
    else if (cell && typeof content === "string" && cell.textContent !== content)
      cell.textContent = content;
  }
}

/** @param {AbortSignal} signal */
export function runsPage(signal) {
  const [body, footer] = [h("tbody"), h("footer", "paging")];
  const empty = h("div");
  /** @param {Record<string, string>} fields */
  const filter = (fields) => {
    note({ ...fields, before: null });
    mark();
    wake();
  };
  const chips = ["", ...STATUSES].map((status) =>
    Object.assign(
      button("", () => filter({ status }), status || "all"),
      { value: status },
    ),
  );
  const mark = () => {
    for (const chip of chips) chip.ariaPressed = `${chip.value === (here().fields.status ?? "")}`;
  };
  const known = [...pulse.project.workflows, ...pulse.project.agents].slice(0, 1000);
  const targets = h("datalist", { id: "targets" }, ...known.map(({ id }) => new Option(id)));
  const target = h("input", { type: "search", placeholder: "Any target", ariaLabel: "Target" });
  target.setAttribute("list", targets.id);
  target.value = here().fields.target ?? "";
  target.oninput = () => filter({ target: target.value.trim() });
  const id = h("input", {
    type: "search",
    placeholder: "Go to a run's id",
    ariaLabel: "Run id",
    required: true,
  });
  const jump = h("form", {}, id);
  jump.onsubmit = (event) => {
    event.preventDefault();
    location.assign(link(`runs/${encodeURIComponent(id.value.trim())}`));
  };
  mark();

  /** @param {Record<string, string>} fields */
  function nothing({ status, target, before }) {
    if (status || target || before) return blank("runs", "No run matches", "Try another filter.");
    const fire = button("link", () => fireDialog({}), "Fire one");
    return blank(
      "runs",
      "No runs yet",
      fire,
      " from here, or with ",
      h("code", {}, "lattice fire"),
      ".",
    );
  }

  /** @param {Record<string, string>} fields @param {string | null} next */
  function paging(fields, next) {
    /** @param {string} label @param {string | null} before */
    const page = (label, before) =>
      h("a", { className: "button", href: link("runs", { ...fields, before }) }, label);
    return h("div", {}, fields.before && page("Newest", null), next && page("Older", next));
  }

  /** The address whose search has been shown in full. A later one is shown only once it is whole. */
  let searched = "";
  async function refresh() {
    const [address, { fields }] = [location.hash, here()];
    for await (const { runs, next, isWhole } of find(fields)) {
      if (signal.aborted || location.hash !== address) return;
      if (searched === address && !isWhole) continue;
      searched = isWhole ? address : "";
      const fresh = runs.filter(([id]) => !document.getElementById(id));
      sync(
        body,
        runs.map((run) => [run[0], () => row(run)]),
      );
      sync(empty, isWhole && !runs.length ? [[address, () => nothing(fields)]] : []);
      show(footer, [address, isWhole && next], () =>
        isWhole ? paging(fields, next) : h("div", "muted", "Searching older runs…"),
      );
      for (const run of fresh) update(run);
      for (const run of isWhole ? runs : fresh) {
        if (!signal.aborted && location.hash === address) update(run, await glance(run));
      }
    }
  }
  const wake = poll(signal, refresh, ({ message }) =>
    show(empty, message, () => blank("failed", "This cannot be listed", message)),
  );

  const head = h("thead", {}, h("tr", {}, ...COLUMNS.map((name) => h("th", {}, name))));
  const statuses = h(
    "div",
    { className: "segments", role: "group", ariaLabel: "Status" },
    ...chips,
  );
  const parts = [
    h("header", "title", h("h1", {}, "Runs")),
    h("div", "filters", statuses, target, targets, jump),
    h("div", "sheet", h("table", "runs", head, body), empty),
  ];
  return h("div", "page", h("div", "column", ...parts, footer));
}
