// Elements are only ever built from these, which take strings as text and never as HTML, and
// spell out the characters that would deceive a reader.

/** @typedef {Node | string | false | null | undefined} Child */

/** Characters that are invisible, or that make text read in another order than it runs in. */
const DECEPTIVE = /[^\P{Cc}\t\n\r]|[\u202a-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
export const visible = (text) =>
  text.replace(DECEPTIVE, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} [properties] Or just the class.
 * @param {...Child} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  if (element.title) element.title = visible(element.title);
  fill(element, children);
  return element;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, children) {
  const all = document.createDocumentFragment();
  for (const child of children)
    if (child) all.append(typeof child === "string" ? visible(child) : child);
  parent.replaceChildren(all);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Node} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/**
 * The policy forbids `style` attributes, but not this.
 * @template {HTMLElement} E
 * @param {E} element @param {Record<string, string>} style
 */
export function styled(element, style) {
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  return element;
}

/** @type {WeakMap<Element, Map<string, Element>>} */
const kept = new WeakMap();

/**
 * Keeps each child for as long as its key is the same, so that a refresh takes nobody's focus,
 * selection or half-typed answer.
 * @param {Element} parent @param {[key: string, make: () => Element][]} wanted
 */
export function sync(parent, wanted) {
  const before = kept.get(parent);
  const now = new Map(wanted.map(([key, make]) => [key, before?.get(key) ?? make()]));
  for (const [key, element] of before ?? []) if (!now.has(key)) element.remove();
  let next = parent.firstElementChild;
  for (const element of now.values()) {
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  kept.set(parent, now);
}

/** @param {Element} parent @param {unknown} key @param {() => Element} make */
export const show = (parent, key, make) => sync(parent, [[JSON.stringify(key), make]]);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} message */
export function toast(message, kind = "") {
  const note = h("div", { className: `toast ${kind}`, role: "status" }, message);
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), kind ? 10_000 : 2500);
}

/**
 * A button that ignores clicks while it works, and reports a failure.
 * @param {string} look @param {() => unknown} act @param {...Child} children
 */
export function button(look, act, ...children) {
  const element = h("button", { className: look, type: "button" }, ...children);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      toast(messageOf(error), "failed");
    }
    element.ariaBusy = null;
  };
  return element;
}

/** @param {string} title @param {...Child} children */
export function dialog(title, ...children) {
  const element = h("dialog", { ariaLabel: title }, h("h2", {}, title), ...children);
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
  return element;
}

/** @param {string} label @param {...Child} children */
export const field = (label, ...children) => h("label", "field", h("span", {}, label), ...children);

/** @param {Child} heading @param {...Child} children */
export const section = (heading, ...children) =>
  h("section", {}, h("h3", {}, heading), ...children);

/** Its body is built when it is first opened. @param {Child[]} summary @param {() => Child[]} body */
export function fold(summary, body) {
  const element = h("details", "fold", h("summary", {}, ...summary));
  element.addEventListener("toggle", () => element.append(h("div", {}, ...body())), { once: true });
  return element;
}
