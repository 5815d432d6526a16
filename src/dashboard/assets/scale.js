// Maps a run's time onto the width of its timeline. An hour's wait for a person would flatten ten
// seconds of work, so long stretches in which nothing works are drawn short.

/** @import { Span, Tree } from "./steps.js" */

/** The stretches that any of `spans` covers, in order. @param {Span[]} spans @param {number} now */
export function covered(spans, now) {
  /** @type {[number, number][]} */
  const stretches = [];
  for (const { from, to } of spans.toSorted((a, b) => a.from - b.from)) {
    const last = stretches.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to ?? now);
    else stretches.push([from, to ?? now]);
  }
  return stretches;
}

/** @param {[number, number][]} stretches */
export const lengthOf = (stretches) => stretches.reduce((sum, [from, to]) => sum + to - from, 0);

/** @param {Tree} tree */
export function scaleOf({ run, steps }) {
  const end = run.to ?? Math.max(Date.now(), run.from);
  const start = steps.reduce(
    (first, step) => Math.min(first, step.spans[0]?.from ?? first, step.from ?? first),
    end,
  );
  const work = covered(
    steps.flatMap((step) => step.spans.filter((span) => span.kind !== "person")),
    end,
  );
  const short = Math.max(1, lengthOf(work) / 8);
  /** @type {[number, number][]} */
  const pauses = [];
  let idle = start;
  for (const [from = end, to = end] of [...work, []]) {
    if (from - idle > Math.max(2000, 4 * short)) pauses.push([idle, from]);
    idle = to;
  }
  /** @param {number} time */
  const drawn = (time) =>
    pauses.reduce((at, [from, to]) => {
      const passed = Math.min(Math.max(time, from), to) - from;
      return at - passed * (1 - short / (to - from));
    }, time - start);
  const whole = Math.max(1, drawn(end));
  /** In percent. @param {number} time */
  const place = (time) => Math.min(100, Math.max(0, (100 * drawn(time)) / whole));
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, whole / 5)));
  const pace = [1, 2, 5, 10].map((times) => times * unit).find((each) => whole / each <= 5) ?? unit;
  /** @type {number[]} */
  const ticks = [];
  let time = start;
  for (const [from, to] of [...pauses, [end, end]]) {
    for (; time < (from ?? end); time += pace) {
      const isClear = !ticks.length || place(time) - place(ticks.at(-1) ?? start) > 12;
      if (isClear && place(time) < 90) ticks.push(time);
    }
    time = to ?? end;
  }
  return { start, end, pauses, ticks, place };
}
