/** @import { Usage } from "./api.js" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
export const count = (number) =>
  number < 10_000 ? number.toLocaleString("en") : compact.format(number);

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (minutes < 60) return `${minutes}m ${seconds % 60}s`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** Nothing before the start. @param {{from: number | null, to: number | null}} times */
export const elapsed = ({ from, to }) => (from === null ? "" : duration((to ?? Date.now()) - from));

/** @param {number | string} time */
export const moment = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} time */
export function ago(time) {
  const ms = Date.now() - time;
  return ms < 60_000 ? "just now" : `${duration(ms).split(" ")[0]} ago`;
}

/** @param {Usage | undefined} usage */
export const tokens = (usage) => (usage ? usage.input_tokens + usage.output_tokens : 0);

/** Prices name no currency. @param {Usage | undefined} usage */
export const cost = (usage) => usage?.cost?.toFixed(usage.cost < 1 ? 4 : 2) ?? "";

/** To the millisecond, so nearly always a unique prefix. @param {string} id */
export const shortId = (id) => id.slice(0, 13);
