import { cache, getExactly } from "./api.js";
import { decisionCard } from "./decision.js";
import { button, h, sync } from "./dom.js";
import { shortId } from "./format.js";
import { blank } from "./icons.js";
import { link } from "./place.js";
import { poll, pulse, takePulse } from "./pulse.js";

/** @import { Texts } from "./api.js" */

const PAGE = 20;

/** @param {AbortSignal} signal */
export function inboxPage(signal) {
  /** @type {(id: string, version: string) => Promise<Texts>} */
  const textsOf = cache(1000, (id) => getExactly(`ui/runs/${id}/texts`));
  const list = h("div", "inbox");
  let most = PAGE;
  const showMore = () => {
    most += PAGE;
    wake();
  };
  const more = Object.assign(button("", showMore, "Show more"), { hidden: true });
  const wake = poll(signal, async () => {
    await takePulse();
    /** @type {[string, () => Element][]} */
    const cards = [];
    for (const [id, open] of pulse.asking.slice(0, most)) {
      const { target, goal, decisions } = await textsOf(id, `${open}`);
      const about = `${target} ${shortId(id)} · ${goal.slice(0, 200)}`;
      for (const decision of decisions) {
        const make = () => decisionCard(id, decision, h("a", { href: link(`runs/${id}`) }, about));
        cards.push([`${id} ${decision.id}`, make]);
      }
    }
    const advice = "Approvals, plans and agents' questions appear here as they are asked.";
    sync(
      list,
      cards.length ? cards : [["", () => blank("inbox", "Nothing waits for you", advice)]],
    );
    more.hidden = pulse.asking.length <= most;
  });
  const title = h("header", "title", h("h1", {}, "Inbox"), h("span", "muted", "Oldest run first"));
  return h("div", "page", h("div", "column narrow", title, list, more));
}
