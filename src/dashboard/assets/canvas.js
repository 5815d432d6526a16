// Draws a graph. Only the cards in sight are elements, so its size does not matter.

import { camera } from "./camera.js";
import { h, show, styled, svg, sync, toast } from "./dom.js";
import { count } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { compose } from "./picture.js";

/** @import { Area, Box, Card, Graph, Picture } from "./picture.js" */

/** With more than this in sight, cards are drawn as plain tiles. */
const MOST_CARDS = 500;

/** @type {Record<string, [number, number]>} */
const WAYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {Area} area */
const outline = ({ x, y, width, height }) => `M${x} ${y}h${width}v${height}h${-width}z`;

/** The next card in a direction, favouring those in line. @param {Card[]} cards @param {Card} from @param {[number, number]} way */
function neighbour(cards, from, [dx, dy]) {
  let [best, least] = [from, Infinity];
  for (const card of cards) {
    const [x, y] = [card.x - from.x, card.y - from.y];
    const [ahead, aside] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
    if (ahead > 0 && ahead + 2 * aside < least) [best, least] = [card, ahead + 2 * aside];
  }
  return best;
}

/** @param {Card} card @param {boolean} isSelected */
function cardElement({ box, x, y, width, height, isOpen }, isSelected) {
  const { key, kind, name, detail, status, aside, holds } = box;
  const opener =
    box.inner &&
    h(
      "span",
      { className: "opener", title: isOpen ? "Close" : "Open" },
      count(holds ?? 0),
      icon("open"),
    );
  const element = h(
    "div",
    {
      id: `card-${key}`,
      className: `card kind-${kind} ${status ?? "idle"} ${isOpen ? "open" : ""}`,
      role: "treeitem",
      title: [name, detail].filter(Boolean).join("\n"),
      ariaLabel: [name, status ?? kind].join(", "),
      ariaSelected: `${isSelected}`,
      ariaExpanded: box.inner ? `${isOpen}` : null,
    },
    h("div", "head", icon(status ?? kind), h("b", {}, name), opener),
    kind !== "event" && h("div", "foot", h("span", {}, detail), h("span", {}, aside)),
  );
  return styled(element, {
    left: `${x}px`,
    top: `${y}px`,
    width: `${width}px`,
    height: `${height}px`,
    "--fit": `${(width - 16) / (0.62 * name.length)}px`,
  });
}

/**
 * @param {AbortSignal} signal
 * @param {(box: Box | undefined) => void} onSelect
 * @param {(box: Box) => boolean} opensAtFirst
 */
export function canvas(signal, onSelect, opensAtFirst) {
  /** @type {Graph} */
  let graph = { boxes: [], edges: [] };
  /** @type {Picture} */
  let picture = { width: 1, height: 1, cards: [], blocks: [], lines: [], isTangled: false };
  /** @type {string | undefined} */
  let selected;
  /** @type {Map<string, boolean>} */
  const opened = new Map();
  let [turn, isDue, wantsAll, focus] = [0, false, false, ""];

  const [frames, cards] = [h("div"), h("div")];
  const [blocks, lines, tiles] = [svg("g", {}), svg("g", {}), svg("g", {})];
  const tip = {
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 5,
    markerHeight: 5,
    orient: "auto",
  };
  const arrow = svg("marker", { id: "arrow", ...tip }, svg("path", { d: "M0 0L8 4L0 8z" }));
  const world = h(
    "div",
    "world",
    frames,
    svg("svg", { "aria-hidden": "true" }, arrow, blocks, lines, tiles),
    cards,
  );
  const port = h(
    "div",
    { className: "port", tabIndex: 0, role: "tree", ariaLabel: "Graph" },
    world,
  );
  const remark = h("span", "remark");
  const eye = camera(port, () => {
    if (!isDue) requestAnimationFrame(drawCards);
    isDue = true;
  });
  const chosen = () => picture.cards.find(({ box }) => box.key === selected);

  /** A large graph opens on what needs a person, and otherwise stays where it first opened. */
  function frame() {
    if (wantsAll) return eye.fit(picture);
    const closed = picture.cards.filter((card) => !card.isOpen);
    /** @param {string} status */
    const first = (status) => closed.find(({ box }) => box.status === status);
    const urgent = selected ? undefined : (first("waiting") ?? first("failed"));
    const card =
      urgent ?? closed.find(({ box }) => box.key === focus) ?? first("running") ?? closed[0];
    focus = card?.box.key ?? "";
    eye.frame(picture, card);
  }

  function fit() {
    wantsAll = true;
    eye.fit(picture);
  }

  function drawCards() {
    isDue = false;
    const [{ x, y, zoom }, seen] = [eye.view, eye.seen()];
    styled(world, {
      transform: `translate(${x}px, ${y}px) scale(${zoom})`,
      "--zoom": zoom.toFixed(2),
    });
    world.classList.toggle("far", zoom < 0.55);
    const inSight = picture.cards.filter(
      (card) =>
        card.x < seen.x + seen.width &&
        seen.x < card.x + card.width &&
        card.y < seen.y + seen.height &&
        seen.y < card.y + card.height,
    );
    const part = `${count(inSight.length)} of ${count(picture.cards.length)} in sight. Drag for more.`;
    const tangle = "Too many arrows to draw. Select a node to see its own.";
    remark.textContent = picture.isTangled ? tangle : eye.view.isPart ? part : "";
    const isCrowded = inSight.length > MOST_CARDS;
    tiles.classList.toggle("unseen", !isCrowded);
    /** @param {boolean} isOpen @returns {[string, () => Element][]} */
    const layer = (isOpen) =>
      inSight
        .filter(
          (card) => card.isOpen === isOpen && (!isCrowded || isOpen || card.box.key === selected),
        )
        .map((card) => {
          const isSelected = card.box.key === selected;
          // The time beside a running card changes often, and is written into it below.
          const key = JSON.stringify([{ ...card, box: { ...card.box, aside: "" } }, isSelected]);
          return [key, () => cardElement(card, isSelected)];
        });
    sync(frames, layer(true));
    sync(cards, layer(false));
    for (const { box } of isCrowded ? [] : inSight) {
      const aside = document.getElementById(`card-${box.key}`)?.querySelector(".foot :last-child");
      if (aside && aside.textContent !== (box.aside ?? "")) aside.textContent = box.aside ?? "";
    }
    port.setAttribute("aria-activedescendant", selected ? `card-${selected}` : "");
  }

  function draw() {
    const d = picture.blocks.map(outline).join("");
    show(blocks, d, () => svg("path", { class: "block", d }));
    sync(
      lines,
      picture.lines.map(({ x, y, path, link, ends }) => {
        const isLive = ends.some(({ status }, at) => at % 2 && status === "running");
        const isNear = ends.some(({ key }) => key === selected);
        const look = `line link-${link} ${isLive ? "live" : ""} ${isNear ? "near" : ""}`;
        const attributes = { class: look, d: path, transform: `translate(${x} ${y})` };
        return [JSON.stringify(attributes), () => svg("path", attributes)];
      }),
    );
    const plain =
      picture.cards.length > MOST_CARDS ? picture.cards.filter((card) => !card.isOpen) : [];
    const byStatus = Map.groupBy(plain, (card) => card.box.status ?? "idle");
    tiles.replaceChildren(
      ...[...byStatus].map(([status, all]) =>
        svg("path", { class: `tiles ${status}`, d: all.map(outline).join("") }),
      ),
    );
    drawCards();
  }

  async function update(next = graph) {
    graph = next;
    const own = ++turn;
    const composed = await compose(
      graph,
      (box) => opened.get(box.key) ?? (!box.isQuiet && opensAtFirst(box)),
    );
    if (own !== turn) return;
    picture = composed;
    if (!eye.view.isSteered) frame();
    draw();
  }

  /** @param {Card | undefined} card */
  function choose(card) {
    selected = card?.box.key;
    draw();
    onSelect(card?.box);
  }

  /** @param {Card | undefined} card */
  async function toggle(card) {
    if (!card?.box.inner) return;
    opened.set(card.box.key, !card.isOpen);
    await update();
    const moved = picture.cards.find(({ box }) => box.key === card.box.key);
    if (moved && (eye.view.isSteered || eye.view.isPart)) eye.reveal(moved);
  }

  /** Tiles are no elements, so a card is found by its place. @param {MouseEvent} event */
  function cardAt(event) {
    const { left, top } = world.getBoundingClientRect();
    const [x, y] = [(event.clientX - left) / eye.view.zoom, (event.clientY - top) / eye.view.zoom];
    return picture.cards.findLast(
      (card) => x >= card.x && x <= card.x + card.width && y >= card.y && y <= card.y + card.height,
    );
  }

  port.onclick = (event) => {
    if (eye.view.wasDragged) return;
    const isOpener = event.target instanceof Element && event.target.closest(".opener");
    const card = cardAt(event);
    if (isOpener || event.detail === 2) toggle(card);
    else choose(card);
  };
  /** @type {Record<string, () => unknown>} */
  const keys = {
    "+": () => eye.zoom(1.3),
    "=": () => eye.zoom(1.3),
    "-": () => eye.zoom(1 / 1.3),
    0: fit,
    Enter: () => toggle(chosen()),
    Escape: () => choose(undefined),
  };
  port.onkeydown = (event) => {
    const [way, from] = [WAYS[event.key], chosen()];
    if (event.ctrlKey || event.metaKey || event.altKey || !(way || keys[event.key])) return;
    event.preventDefault();
    keys[event.key]?.();
    if (way && event.shiftKey) return eye.pan(-80 * way[0], -80 * way[1]);
    const next = way && (from ? neighbour(picture.cards, from, way) : picture.cards[0]);
    if (!next) return;
    eye.reveal(next);
    choose(next);
  };

  const find = h("input", { type: "search", placeholder: "Find a node", ariaLabel: "Find a node" });
  find.onkeydown = (event) => {
    if (event.key === "Escape") port.focus();
    const wanted = find.value.trim().toLowerCase();
    if (event.key !== "Enter" || !wanted) return;
    const found = picture.cards.filter(({ box }) => box.name.toLowerCase().includes(wanted));
    const next = found[(found.findIndex(({ box }) => box.key === selected) + 1) % found.length];
    if (!next) return toast("No node has that in its name");
    eye.reveal(next);
    choose(next);
  };

  const watcher = new ResizeObserver(() => (eye.view.isSteered ? drawCards() : frame()));
  watcher.observe(port);
  signal.addEventListener("abort", () => watcher.disconnect());
  const controls = h(
    "div",
    "controls",
    iconButton("minus", "Zoom out", () => keys["-"]?.()),
    iconButton("plus", "Zoom in", () => keys["+"]?.()),
    iconButton("fit", "Fit", fit),
  );
  return {
    element: h("div", "canvas", h("div", "tools", find, remark, controls), port),
    update,
    /** Selects a box from outside, and opens those `around` it. @param {string | undefined} key @param {string[]} around */
    async select(key, around = []) {
      selected = key;
      for (const outer of around) opened.set(outer, true);
      await update();
      const card = chosen();
      if (card) eye.reveal(card);
    },
  };
}
