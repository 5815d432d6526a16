// All that one step was told, did and said.

import { fold, h, section, styled } from "./dom.js";
import { cost, count, elapsed, tokens } from "./format.js";
import { icon } from "./icons.js";
import { failure, fields, text, textSection } from "./text.js";
import { describe } from "./timeline.js";

/** @import { Failure, Usage } from "./api.js" */
/** @import { Step } from "./steps.js" */

/**
 * @typedef {{name: string, arguments: string, result: string | null}} ToolCall
 * @typedef {{role: string, text: string, tool_calls?: ToolCall[]}} Turn
 * @typedef {{output: unknown, error: Failure | null, item: unknown, description: string | null,
 *   bids: {worker: string, score: number}[], route: [string, string] | null,
 *   verdicts: {judge: string, accept: boolean, critique: string}[], prompt: unknown,
 *   conversation: Turn[]}} StepTexts
 */

/** @param {[label: string, value: string | false][]} all */
export function figures(all) {
  const given = all.filter(([, value]) => value);
  return h(
    "dl",
    "figures",
    ...given.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );
}

/** @param {{from: number | null, to: number | null}} times @param {Usage} usage @returns {[string, string | false][]} */
export const spending = (times, usage) => [
  ["Time", elapsed(times)],
  ["Calls", usage.model_calls > 0 && count(usage.model_calls)],
  ["Tokens in", tokens(usage) > 0 && count(usage.input_tokens)],
  ["Tokens out", tokens(usage) > 0 && count(usage.output_tokens)],
  ["Cost", cost(usage)],
];

/** @param {ToolCall} call */
const toolCall = ({ name, arguments: given, result }) =>
  fold([h("b", {}, name), h("code", {}, given.slice(0, 200))], () => [
    h("h4", {}, "Arguments"),
    text(given, ""),
    h("h4", {}, "Result"),
    result === null ? h("p", "muted", "None yet") : text(result, ""),
  ]);

/** @param {Turn} turn */
const turn = ({ role, text: said, tool_calls = [] }) =>
  h(
    "li",
    {},
    h("h4", {}, role === "user" ? "Told" : "Model"),
    said && text(said),
    ...tool_calls.map(toolCall),
  );

/** @param {StepTexts["bids"]} all @param {string} winner */
function bids(all, winner) {
  const best = Math.max(...all.map(({ score }) => score));
  const rows = all
    .toSorted((a, b) => b.score - a.score)
    .map(({ worker, score }) => {
      const meter = styled(h("i", "share"), {
        "--share": `${best > 0 ? (100 * score) / best : 0}%`,
      });
      return h(
        "li",
        worker === winner ? "won" : "",
        h("span", {}, worker),
        meter,
        h("span", {}, score.toFixed(2)),
      );
    });
  return section("Bids", h("ul", "bids", ...rows));
}

/** @param {StepTexts["verdicts"][number]} verdict */
function verdict({ judge, accept, critique }) {
  const status = accept ? "completed" : "failed";
  const word = h("span", `badge ${status}`, icon(status), accept ? "accepted" : "rejected");
  return h("li", {}, h("div", "spread", h("b", {}, judge), word), critique && text(critique));
}

/** @param {Step} step @param {StepTexts} texts */
export function stepDetails(step, texts) {
  const { output, route, conversation, verdicts, prompt } = texts;
  // The last reply is the output, which is shown already.
  const turns = conversation.at(-1)?.text === output ? conversation.slice(0, -1) : conversation;
  const calls = step.spans.map((span) =>
    h(
      "li",
      span.failed ? "spoilt" : "",
      h("i", `span-${span.kind}`),
      h("span", {}, describe(span)),
      h("span", "muted", span.to === null ? "under way" : elapsed(span)),
    ),
  );
  return h(
    "div",
    {},
    failure(texts.error),
    textSection("Output", output),
    textSection("Task", texts.description),
    textSection("Item", texts.item),
    route && section("Route", h("p", {}, h("span", "chip", route[0]), route[1])),
    verdicts.length > 0 && section("Verdicts", h("ul", "turns", ...verdicts.map(verdict))),
    texts.bids.length > 0 && bids(texts.bids, step.detail),
    turns.length > 0 && section("Conversation", h("ol", "turns", ...turns.map(turn))),
    prompt !== null && section("Prompt", fields(prompt)),
    calls.length > 0 && section("Calls", h("ol", "calls", ...calls)),
  );
}
