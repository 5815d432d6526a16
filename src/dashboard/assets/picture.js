// Turns a graph, whose boxes may open to graphs of their own, into flat lists of placed things.

import { cache, post } from "./api.js";

/**
 * @typedef {{key: string, kind: string, name: string, detail: string, status?: string,
 *   aside?: string, holds?: number, isQuiet?: boolean, inner?: () => Graph}} Box
 *   A quiet box stays closed until it is asked for.
 * @typedef {{boxes: Box[], edges: [from: number, to: number, link: string][]}} Graph
 * @typedef {{x: number, y: number, width: number, height: number}} Area
 * @typedef {Area & {box: Box, isOpen: boolean}} Card
 * @typedef {{x: number, y: number, path: string, link: string, ends: Box[]}} Line
 * @typedef {{width: number, height: number, cards: Card[], blocks: Area[], lines: Line[],
 *   isTangled: boolean}} Picture
 * @typedef {[number, number]} Point
 * @typedef {{size: Point, corners: Point[], blocks: [Point, Point][],
 *   routes: {edges: number[], path: string}[], is_tangled: boolean}} Layout
 */

const HEIGHT = 52;
const MARGIN = 16;

/** @type {(sketch: string) => Promise<Layout>} */
const layOut = cache(64, (sketch) => post("ui/layout", sketch));

/** By what does not change as a run goes on, so that nothing moves. @param {Box} box @returns {Point} */
function sizeOf({ kind, name }) {
  if (kind === "event") return [Math.min(260, 48 + name.length * 7), 32];
  return [name.length > 18 || kind === "coordinator" ? 204 : 172, HEIGHT];
}

/** @param {Graph} graph @param {(box: Box) => boolean} isOpen @returns {Promise<Picture>} */
export async function compose({ boxes, edges }, isOpen) {
  const insides = await Promise.all(
    boxes.map((box) => (box.inner && isOpen(box) ? compose(box.inner(), isOpen) : undefined)),
  );
  const sizes = boxes.map((box, at) => {
    const [inside, [width, height]] = [insides[at], sizeOf(box)];
    if (!inside) return [width, height];
    return [Math.max(width, inside.width + 2 * MARGIN), height + inside.height + MARGIN].map(
      Math.ceil,
    );
  });
  const layout = await layOut(
    JSON.stringify({ sizes, edges: edges.map((edge) => edge.slice(0, 2)) }),
  );
  /** @type {Picture} */
  const picture = {
    width: layout.size[0],
    height: layout.size[1],
    cards: [],
    blocks: layout.blocks.map(([[x, y], [width, height]]) => ({ x, y, width, height })),
    lines: layout.routes.map(({ path, edges: members }) => {
      const bundle = members.flatMap((at) => edges.slice(at, at + 1));
      const ends = bundle.flatMap(([from, to]) => [boxes[from] ?? [], boxes[to] ?? []].flat());
      return { x: 0, y: 0, path, link: bundle[0]?.[2] ?? "", ends };
    }),
    isTangled: layout.is_tangled,
  };
  for (const [at, box] of boxes.entries()) {
    const [[x, y], [width = 0, height = 0]] = [layout.corners[at] ?? [0, 0], sizes[at] ?? []];
    const inside = insides[at];
    picture.cards.push({ box, x, y, width, height, isOpen: inside !== undefined });
    if (!inside) continue;
    /** @template {{x: number, y: number}} T @param {T} part */
    const moved = (part) => ({ ...part, x: part.x + x + MARGIN, y: part.y + y + HEIGHT });
    for (const card of inside.cards) picture.cards.push(moved(card));
    for (const block of inside.blocks) picture.blocks.push(moved(block));
    for (const line of inside.lines) picture.lines.push(moved(line));
    picture.isTangled ||= inside.isTangled;
  }
  return picture;
}
