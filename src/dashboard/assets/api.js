/**
 * @typedef {{model_calls: number, input_tokens: number, output_tokens: number, cost?: number}} Usage
 * @typedef {{code: string, message: string}} Failure
 * @typedef {[id: string, status: string, target: string]} Listed
 * @typedef {{runs: Listed[], next: string | null}} Found
 * @typedef {{id: string, target: string, goal: string, status: string, position: number, usage: Usage,
 *   from: number, to: number | null, done: number, nodes: number, decisions: string[],
 *   event: string | null}} Glance
 * @typedef {{id: string, kind: string, node: string, task: string | null, message: string,
 *   content: unknown, deadline: string | null}} Decision
 * @typedef {{target: string, goal: string, input: unknown, key: string | null, output: unknown,
 *   error: Failure | null, warnings: string[], cause: {event: string} | null,
 *   decisions: Decision[]}} Texts
 */

const KEY = "lattice.token";

/** Storage belongs to one origin, port included, which a cookie would not. */
export const token = {
  get: () => localStorage.getItem(KEY),
  /** @param {string | null} value */
  set(value) {
    if (value === token.get()) return;
    if (value === null) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, value);
    dispatchEvent(new Event("account"));
  },
};

export class Silence extends Error {}

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Paths are relative, so that a proxy may serve the page under any prefix.
 * @param {string} path
 * @param {{method?: string, body?: string, signal?: AbortSignal, headers?: Record<string, string>}} [options]
 * @param {string | null} [bearer] In place of the stored token.
 */
export async function send(path, options = {}, bearer = token.get()) {
  const headers = { ...options.headers, authorization: `Bearer ${bearer}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Silence("The daemon does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && bearer === token.get()) token.set(null);
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `HTTP ${response.status}`);
}

/** @param {string} path */
export const get = async (path) => (await send(path)).json();

/** @param {string} path @param {string | object} body */
export async function post(path, body = {}) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return (await send(path, { method: "POST", body: text })).json();
}

/** As `get`, but a number too large for a double keeps its digits. @param {string} path */
export async function getExactly(path) {
  const raw = Reflect.get(JSON, "rawJSON");
  /** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
  const keep = (_, value, context) =>
    raw && Number.isInteger(value) && !Number.isSafeInteger(value) ? raw(context?.source) : value;
  return JSON.parse(await (await send(path)).text(), keep);
}

/** @param {Record<string, string | number | null | undefined>} fields Empty ones are left out. */
export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  const text = `${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`;
  return text && `?${text}`;
}

/**
 * Remembers what was loaded for each of the latest `most` keys, until the key's version changes.
 * @template T
 * @param {number} most @param {(key: string) => Promise<T>} load
 * @returns {(key: string, version?: unknown) => Promise<T>}
 */
export function cache(most, load) {
  /** @type {Map<string, [unknown, T]>} */
  const known = new Map();
  return async (key, version) => {
    const found = known.get(key);
    const value = found && found[0] === version ? found[1] : await load(key);
    known.delete(key);
    known.set(key, [version, value]);
    if (known.size > most) known.delete(known.keys().next().value ?? key);
    return value;
  };
}
