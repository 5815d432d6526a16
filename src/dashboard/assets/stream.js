// A run's server-sent events. EventSource cannot send the token, so they are fetched.

import { send } from "./api.js";

/** Only the end of a long reply is kept. All of it comes with the step. */
const KEPT = 8000;

/**
 * @param {AbortSignal} signal
 * @param {() => void} moved Something was journalled.
 * @param {() => void} spoke
 */
export function stream(signal, moved, spoke) {
  /** By step, what its model has said so far in the latest call. @type {Map<number, {call: number, text: string}>} */
  const speech = new Map();
  /** @type {AbortController | undefined} */
  let open;
  // A tab that nobody sees gives its connection up.
  document.addEventListener("visibilitychange", () => document.hidden && open?.abort(), { signal });

  /** @param {string} line */
  function hear(line) {
    const { step, call, text } = JSON.parse(line.slice("data: ".length));
    const before = speech.get(step);
    speech.set(step, {
      call,
      text: `${before?.call === call ? before?.text : ""}${text}`.slice(-KEPT),
    });
    spoke();
  }

  /** @param {string} id @param {number} position @param {AbortSignal} stop */
  async function read(id, position, stop) {
    const headers = { "last-event-id": `${position}` };
    const response = await send(`v1/runs/${id}/events`, { headers, signal: stop });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let [rest, isToken] = ["", false];
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("event: ")) isToken = line === "event: token";
        else if (line.startsWith("data: ")) isToken ? hear(line) : moved();
      }
    }
  }

  return {
    speech,
    /** Does nothing while it is connected. A stream that breaks is made good by the next call. @param {string} id @param {number} position */
    follow(id, position) {
      if (open || document.hidden) return;
      open = new AbortController();
      const closed = () => {
        open = undefined;
      };
      read(id, position, AbortSignal.any([signal, open.signal])).then(closed, closed);
    },
  };
}
