// The frame around the views: signing in, the top bar, the keys, and which view an address names.

import { token } from "./api.js";
import { button, dialog, fill, h, messageOf } from "./dom.js";
import { fireDialog } from "./fire.js";
import { blank, icon, iconButton } from "./icons.js";
import { inboxPage } from "./inbox.js";
import { latticePage } from "./lattice.js";
import { here, link } from "./place.js";
import { poll, pulse, takePulse } from "./pulse.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { redeem, signInPage } from "./sign-in.js";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("lattice.theme") ?? "";

/** A choice that agrees with the system's is forgotten, so the page follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("lattice.theme", root.dataset.theme);
}

const fire = () => fireDialog({ target: here().fields.target });

/** @type {[keys: string, does: string, act?: () => unknown][]} */
const KEYS = [
  ["l", "The lattice", () => location.assign(link(""))],
  ["r", "Runs", () => location.assign(link("runs"))],
  ["i", "Inbox", () => location.assign(link("inbox"))],
  ["f", "Fire", fire],
  ["/", "Find", () => document.querySelector("main")?.querySelector("input")?.focus()],
  ["t", "Light or dark", switchTheme],
  ["?", "These keys", showKeys],
  ["← ↑ → ↓", "Move in a graph or a timeline"],
  ["Enter", "Open or close a coordinator, loop or workflow"],
  ["+ − 0", "Zoom in, zoom out, fit"],
  ["Esc", "Clear the selection"],
];

function showKeys() {
  const rows = KEYS.map(([keys, does]) =>
    h("li", {}, does, h("span", {}, ...keys.split(" ").map((key) => h("kbd", {}, key)))),
  );
  const close = button("", () => shown.close(), "Close");
  const shown = dialog("Keyboard", h("ul", "keys", ...rows), h("div", "actions", close));
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isTyping = document.activeElement?.matches("input, textarea, select");
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented;
  const act = KEYS.find(([key]) => key === event.key)?.[2];
  if (!act || isTyping || isTaken || document.querySelector("dialog")) return;
  event.preventDefault();
  act();
}

/** @param {AbortSignal} signal */
function view(signal) {
  const [name, id] = here().parts;
  if (name === "runs") return id ? runPage(id, signal) : runsPage(signal);
  if (name === "inbox") return inboxPage(signal);
  if (!name) return latticePage(signal);
  return blank("node", "There is no such page", h("a", { href: link("") }, "Go to the lattice"));
}

/** @param {AbortSignal} signal */
function frame(signal) {
  const [broken, open] = [h("span", "count failed"), h("span", "count waiting")];
  const health = h("span", { className: "health", role: "status" });
  const tabs = [
    h("a", { href: link("") }, icon("coordinator"), "Lattice", broken),
    h("a", { href: link("runs") }, icon("runs"), "Runs"),
    h("a", { href: link("inbox") }, icon("inbox"), "Inbox", open),
  ];
  const main = h("main");
  /** @type {AbortController | undefined} */
  let leaving;
  function go() {
    leaving?.abort();
    leaving = new AbortController();
    for (const tab of tabs)
      tab.ariaCurrent = tab.hash === link(here().parts[0] ?? "") ? "page" : null;
    document.querySelector("dialog")?.close();
    fill(main, [view(AbortSignal.any([signal, leaving.signal]))]);
  }
  poll(signal, async () => {
    const problem = await takePulse().then(() => "", messageOf);
    const decisions = pulse.asking.flatMap(([, ids]) => ids).length;
    const says = problem ? "Reconnecting…" : "Live";
    if (health.textContent !== says) health.textContent = says;
    Object.assign(health, {
      className: `health ${problem ? "failed" : "completed"}`,
      title: problem,
    });
    broken.textContent = `${pulse.project.errors.length || ""}`;
    open.textContent = `${decisions || ""}${pulse.has_more ? "+" : ""}`;
    document.title = `${decisions ? `(${decisions}) ` : ""}Lattice`;
    if (!leaving && !problem) go();
  });
  addEventListener("hashchange", go, { signal });
  addEventListener("keydown", onKey, { signal });
  const bar = h(
    "header",
    "top",
    h("img", { src: "assets/icon.svg", alt: "Lattice" }),
    h("nav", { ariaLabel: "Views" }, ...tabs),
    health,
    iconButton("keys", "Keyboard", showKeys),
    iconButton("theme", "Light or dark", switchTheme),
    iconButton("leave", "Sign out", () => token.set(null)),
    button("primary", fire, icon("fire"), "Fire"),
  );
  return [bar, main];
}

let session = new AbortController();

async function start() {
  const [name, ticket] = here().parts;
  let complaint = "";
  if (name === "sign-in") {
    history.replaceState(null, "", link(""));
    complaint = await redeem(encodeURIComponent(ticket ?? "")).then(() => "", messageOf);
  }
  session.abort();
  session = new AbortController();
  fill(document.body, token.get() ? frame(session.signal) : [signInPage(complaint)]);
}

addEventListener("account", start);
addEventListener("storage", (event) => event.key !== "lattice.theme" && start());
addEventListener("hashchange", () => here().parts[0] === "sign-in" && start());
start();
