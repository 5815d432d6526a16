import { post } from "./api.js";
import { button, h, toast } from "./dom.js";
import { moment } from "./format.js";
import { icon } from "./icons.js";
import { changed } from "./pulse.js";
import { fields, visible, worded } from "./text.js";

/** @import { Decision } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** @type {Record<string, [title: string, yes: string, no: string]>} */
const WORDS = {
  plan: ["Plan", "Approve", "Reject"],
  question: ["Question", "Answer", "Decline"],
  unknown_outcome: ["Unknown outcome", "Run it again", "Fail it"],
  redo: ["Redo", "Start it over", "Fail it"],
};

/** @param {string} run @param {Decision} decision @param {Child} [context] */
export function decisionCard(run, decision, context) {
  const [title, yes, no] = WORDS[decision.kind] ?? ["Approval", "Approve", "Reject"];
  const isQuestion = decision.kind === "question";
  const label = isQuestion ? "Your answer" : "A reason (optional)";
  const answer = h("textarea", { rows: isQuestion ? 3 : 1, placeholder: label, ariaLabel: label });
  /** @param {boolean} approve */
  async function decide(approve) {
    answer.required = approve && isQuestion;
    if (!answer.reportValidity()) return;
    const verdict = { approve, answer: answer.value || undefined };
    await post(`v1/runs/${run}/decisions/${decision.id}`, verdict).finally(changed);
    card.inert = true;
    toast(approve ? "The run goes on" : "Rejected");
  }
  const asker = [decision.node, decision.task].filter(Boolean).join(" › ");
  const card = h(
    "article",
    "decision waiting",
    h("header", {}, h("span", "badge", icon("waiting"), title), h("b", {}, asker), context),
    h("p", "question", ...(isQuestion ? [visible(decision.message)] : worded(decision.message))),
    !isQuestion && decision.content !== null && fields(decision.content),
    decision.deadline &&
      h("p", "muted", `Unanswered, it is rejected on ${moment(decision.deadline)}.`),
    h(
      "footer",
      {},
      answer,
      button("danger", () => decide(false), no),
      button("primary", () => decide(true), yes),
    ),
  );
  return card;
}
