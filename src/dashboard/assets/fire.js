import { post } from "./api.js";
import { button, dialog, field, fill, h, messageOf } from "./dom.js";
import { icon } from "./icons.js";
import { link } from "./place.js";
import { changed, pulse } from "./pulse.js";

/** @import { Schema, Target } from "./pulse.js" */

/** A value of the shape that `schema` asks for. @param {Schema} schema @returns {unknown} */
function sample(schema) {
  if (schema.default !== undefined) return schema.default;
  if (schema.properties) {
    const fields = Object.entries(schema.properties);
    return Object.fromEntries(fields.map(([name, part]) => [name, sample(part)]));
  }
  return { integer: 0, number: 0, boolean: false, array: [], object: {} }[`${schema.type}`] ?? "";
}

/** @param {{target?: string, goal?: string, input?: unknown}} given */
export function fireDialog(given) {
  const { workflows, agents } = pulse.project;
  /** @param {string} label @param {Target[]} all */
  const group = (label, all) =>
    all.length > 0 && h("optgroup", { label }, ...all.map(({ id }) => new Option(id)));
  const target = h(
    "select",
    { required: true },
    group("Workflows", workflows),
    group("Agents", agents),
  );
  const about = h("small");
  const goal = h("textarea", {
    rows: 4,
    value: given.goal ?? "",
    placeholder: "What is this run for?",
  });
  const input = h("textarea", { rows: 4, className: "code", spellcheck: false });
  const modes = ["auto", "team", "single"].map((name) => new Option(name));
  const mode = h("select", {}, new Option("As in the files", ""), ...modes);
  const key = h("input", { placeholder: "The same key means the same run" });
  const fresh = h("input", { type: "checkbox" });
  const error = h("p", { className: "error", role: "alert" });
  const more = h(
    "details",
    {},
    h("summary", {}, "Input and options"),
    field("Input, as JSON", input),
    h("div", "pair", field("Coordinators' mode", mode), field("Key", key)),
    h("label", "check", fresh, "Start afresh, even if a run with this goal could be resumed"),
  );
  let offered = "";
  function describe() {
    const chosen = [...workflows, ...agents].find(({ id }) => id === target.value);
    fill(about, [chosen ? chosen.description : "The files have nothing to fire."]);
    if (input.value !== offered) return;
    offered = chosen?.input_schema ? JSON.stringify(sample(chosen.input_schema), null, 2) : "";
    input.value = offered;
    more.open ||= offered !== "";
  }
  if (given.target) target.value = given.target;
  if ((given.input ?? null) !== null) input.value = JSON.stringify(given.input, null, 2);
  more.open = input.value !== "";
  target.onchange = describe;
  describe();

  async function fire() {
    const json = input.value.trim() || "null";
    try {
      JSON.parse(json);
    } catch (fault) {
      more.open = true;
      throw new Error(`The input is not JSON: ${messageOf(fault)}`);
    }
    const rest = { goal: goal.value, mode: mode.value || undefined, key: key.value || undefined };
    // The input goes as typed: parsing would round its large numbers.
    const body = `{"input":${json},${JSON.stringify({ ...rest, fresh: fresh.checked }).slice(1)}`;
    const run = await post(`v1/fire/${encodeURIComponent(target.value)}`, body);
    shown.close();
    location.assign(link(`runs/${run.id}`));
    changed();
  }

  const submit = h("button", { className: "primary", title: "Ctrl+Enter" }, icon("fire"), "Fire");
  const cancel = button("", () => shown.close(), "Cancel");
  const parts = [field("Target", target, about), field("Goal", goal), more, error];
  const form = h("form", {}, ...parts, h("div", "actions", cancel, submit));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    fill(error, [await fire().then(() => "", messageOf)]);
    submit.ariaBusy = null;
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  const shown = dialog("Fire a run", form);
  goal.focus();
}
