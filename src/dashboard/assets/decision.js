import { post } from "./api.js";
import { button, fold, h, toast } from "./dom.js";
import { moment } from "./format.js";
import { icon } from "./icons.js";
import { changed } from "./pulse.js";
import { fields, text, worded } from "./text.js";

/** @import { Decision } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** @type {Record<string, [title: string, yes: string, no: string]>} */
const WORDS = {
  plan: ["Plan", "Approve", "Reject"],
  question: ["Question", "Answer", "Decline"],
  unknown_outcome: ["Unknown outcome", "Run it again", "Fail it"],
  redo: ["Redo", "Start it over", "Fail it"],
};

/** @typedef {{id: string, title: string, description: string, assignee?: string, depends_on?: string[], tools?: string[],
 *   command?: unknown}} Task */

/** A plan as a list of tasks, with all of it a click away. @param {Decision} decision */
function planOf({ kind, content }) {
  const { plan } = /** @type {{plan?: {tasks?: Task[]}}} */ (content);
  if (kind !== "plan" || !plan?.tasks || plan.tasks.length > 200) return undefined;
  const tasks = plan.tasks.map(
    ({ id, title, description, assignee, depends_on, tools, command }) => {
      const terms = [
        assignee,
        depends_on?.length && `after ${depends_on.join(", ")}`,
        tools?.length && `with ${tools.join(", ")}`,
        command && `runs ${JSON.stringify(command)}`,
      ];
      const name = h("div", {}, h("code", "name", id), " ", h("b", {}, title));
      return h(
        "li",
        {},
        name,
        h("p", {}, description),
        h("small", {}, terms.filter(Boolean).join(" · ")),
      );
    },
  );
  return h(
    "div",
    {},
    h("ol", "plan", ...tasks),
    fold(["The whole plan, as JSON"], () => [text(plan)]),
  );
}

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
    h("p", "question", ...(isQuestion ? [decision.message] : worded(decision.message))),
    !isQuestion && decision.content !== null && (planOf(decision) ?? fields(decision.content)),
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
