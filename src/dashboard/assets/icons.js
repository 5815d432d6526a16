import { button, h, svg } from "./dom.js";

/** @import { Child } from "./dom.js" */

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";

/** Strokes on a grid of 16. Each status has a shape of its own, so none depends on colour. */
const PATHS = new Map(
  Object.entries({
    pending: RING,
    queued: `${RING}M5.5 8h0M8 8h0M10.5 8h0`,
    running: "M8 2a6 6 0 1 1-6 6",
    waiting: `${RING}M6.5 6v4M9.5 6v4`,
    completed: `${RING}M5.5 8.2l1.8 1.8 3.2-3.7`,
    partial: `${RING}M8 5v3.3M8 10.8h0`,
    failed: `${RING}M6 6l4 4M10 6l-4 4`,
    skipped: `${RING}M5.5 8h5`,
    cancelled: `${RING}M3.8 12.2l8.4-8.4`,
    node: "M8 2l5.2 3v6L8 14l-5.2-3V5z",
    coordinator: "M6 2h4v3.5H6zM2 10.5h4V14H2zM10 10.5h4V14h-4zM8 5.5V8M4 10.5V8h8v2.5",
    worker: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M3 13.5c0-4.7 10-4.7 10 0",
    workflow: "M2 2.5h5v4.5H2zM9 9h5v4.5H9zM4.5 7v4.2H9",
    event: "M9 1.5L3.5 9H8l-1 5.5L12.5 7H8z",
    schedule: `${RING}M8 4.8V8l2.2 1.4`,
    webhook: `${RING}M2 8h12M8 2c-3.5 3-3.5 9 0 12 3.5-3 3.5-9 0-12`,
    skill: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14l-1.6-4.4L2 8l4.4-1.6z",
    runs: "M2.5 4h7M5 8h8.5M3.5 12h6",
    inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
    fire: "M4.5 2.8v10.4L13 8z",
    rerun: "M13.3 9.5A5.5 5.5 0 1 1 12.8 5.3M13.2 2v3.5H9.7",
    plus: "M8 3v10M3 8h10",
    minus: "M3 8h10",
    fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
    open: "M6 4l4 4-4 4",
    close: "M4 4l8 8M12 4l-8 8",
    copy: "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3",
    download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
    theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5.2 5.2 0 0 0 7 7",
    keys: "M1.5 4h13v8h-13zM4.5 6.7h0M7 6.7h0M9.3 6.7h0M11.7 6.7h0M5 9.5h6",
    leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  }),
);

/** @param {string} name */
export function icon(name) {
  const attributes = { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS.get(name) ?? RING }));
}

/** @param {string} name @param {string} label @param {() => unknown} act */
export const iconButton = (name, label, act) =>
  Object.assign(button("plain", act, icon(name)), { title: label, ariaLabel: label });

/** @param {string} status */
export const badge = (status) => h("span", `badge ${status}`, icon(status), status);

/** What a view shows in place of nothing. @param {string} name @param {string} title @param {...Child} advice */
export const blank = (name, title, ...advice) =>
  h("div", "blank", icon(name), h("h2", {}, title), h("p", {}, ...advice));
