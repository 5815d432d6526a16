// Pages poll, since a browser allows one origin only six open connections across all of its tabs.

import { cache, get, Refusal, Silence } from "./api.js";

/**
 * @typedef {{id: string, description: string | null, input_schema?: Schema | null}} Target
 * @typedef {{type?: string, default?: unknown, properties?: Record<string, Schema>}} Schema
 * @typedef {{workflows: Target[], agents: Target[], errors: string[], warnings: string[],
 *   held_by: string | null}} Project
 */

export const pulse = {
  /** Changes when the files do. */
  edition: "",
  /** @type {[run: string, decisions: string[]][]} */
  asking: [],
  has_more: false,
  /** @type {Project} */
  project: { workflows: [], agents: [], errors: [], warnings: [], held_by: null },
};

/** @type {(path: string, edition: string) => Promise<Project>} */
const project = cache(1, get);

export async function takePulse() {
  const news = await get("ui/pulse");
  Object.assign(pulse, news, { project: await project("ui/project", news.edition) });
}

/**
 * What must be the same for a copy of a run to be current.
 * @param {string} id @param {string} status
 */
export function versionOf(id, status) {
  if (status === "running") return Date.now();
  // A waiting run can move and wait again, or an ended one be resumed and end again, between polls.
  const era = Math.floor(Date.now() / (status === "waiting" ? 10_000 : 60_000));
  return `${status} ${era} ${pulse.asking.find(([run]) => run === id)?.[1]}`;
}

/**
 * Does `work` now and then each second while the tab is seen. After slow work it rests longer, so
 * that no page can keep the daemon busy. The function that this returns has it done sooner: at once
 * for a person, or else after that rest.
 * @param {AbortSignal} signal @param {() => Promise<unknown>} work
 * @param {(refusal: Refusal) => void} [refused] A daemon that is away shows in the top bar.
 */
export function poll(signal, work, refused) {
  let [asked, nudged] = [Promise.withResolvers(), Promise.withResolvers()];
  const wake = (atOnce = true) => (atOnce ? asked : nudged).resolve(null);
  /** @param {number} ms */
  const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
  document.addEventListener("visibilitychange", () => wake(), { signal });
  addEventListener("changed", () => wake(), { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      [asked, nudged] = [Promise.withResolvers(), Promise.withResolvers()];
      const began = performance.now();
      await work().catch((error) => {
        if (error instanceof Refusal) refused?.(error);
        else if (!(error instanceof Silence)) reportError(error);
      });
      const rest = sleep(Math.max(100, 3 * (performance.now() - began)));
      const due = Promise.all([rest, Promise.race([nudged.promise, sleep(1000)])]);
      await (document.hidden ? asked.promise : Promise.race([asked.promise, due]));
    }
  });
  return wake;
}

/** Has every view look again, after this page has changed something. */
export const changed = () => dispatchEvent(new Event("changed"));
