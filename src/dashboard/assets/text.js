import { button, h, section, toast } from "./dom.js";
import { count } from "./format.js";
import { iconButton } from "./icons.js";

/** @import { Failure } from "./api.js" */

/** A browser takes seconds to lay out megabytes, so a text is shown this much at a time. */
const PIECE = 20_000;

/** One of the daemon's messages, with its `names` set as code. @param {string} message */
export const worded = (message) =>
  message.split(/`([^`\n]{1,200})`/).map((part, at) => (at % 2 ? h("code", "name", part) : part));

/** @param {unknown} value */
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** @param {string} text */
export async function copy(text) {
  if (!navigator.clipboard) throw new Error("A browser copies only over HTTPS or from localhost.");
  await navigator.clipboard.writeText(text);
  toast("Copied");
}

/** @param {string} text */
function download(text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  h("a", { href, download: "lattice.txt" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Text as it is, or anything else as JSON. @param {unknown} value */
export function text(value, look = typeof value === "string" ? "prose" : "") {
  const whole = asText(value);
  const body = h("pre", look);
  const more = button("link", extend);
  let shown = 0;
  function extend() {
    const next = shown + PIECE * (shown ? 5 : 1);
    const end = next + Number((whole.codePointAt(next - 1) ?? 0) > 0xffff);
    body.append(h("div", {}, whole.slice(shown, end)));
    shown = end;
    more.hidden = shown >= whole.length;
    more.textContent = `Show more (${count(whole.length - shown)} characters left)`;
  }
  extend();
  const tools = h(
    "div",
    "tools",
    iconButton("copy", "Copy", () => copy(whole)),
    whole.length > PIECE && iconButton("download", "Download", () => download(whole)),
  );
  return /\S/.test(whole) ? h("div", "text", tools, body, more) : h("p", "muted", "Empty");
}

/** Nothing, if there is no value. @param {string} heading @param {unknown} value */
export const textSection = (heading, value) =>
  value !== null && value !== undefined && section(heading, text(value));

/** An object field by field, so that the texts in it read as texts. @param {unknown} value */
export function fields(value) {
  const isRecord = value instanceof Object && !Array.isArray(value);
  if (!isRecord || Object.keys(value).length > 20) return text(value);
  const rows = Object.entries(value).flatMap(([name, part]) => {
    const line = typeof part === "string" ? part : JSON.stringify(part);
    // A fingerprint only ties an approval to the definition that was shown.
    if (name === "fingerprint" || part === null || line === "[]" || line === "") return [];
    const isShort = line.length < 60 && !line.includes("\n");
    const shown = isShort ? h("code", {}, line) : text(part);
    return h("div", isShort ? "short" : "", h("dt", {}, name), h("dd", {}, shown));
  });
  return h("dl", "fields", ...rows);
}

/** @param {Failure | null} error */
export const failure = (error) =>
  error &&
  h("div", "notice failed", h("b", {}, error.code), h("pre", "prose", ...worded(error.message)));
