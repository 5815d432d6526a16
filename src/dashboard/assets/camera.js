// Pan and zoom: by dragging, the wheel or two fingers.

/** @import { Area } from "./picture.js" */

const MARGIN = 32;
/** A picture that would have to be smaller than the first to fit opens at the second. */
const [LEAST_LEGIBLE, LEGIBLE] = [0.4, 0.5];

/** @param {HTMLElement} port @param {() => void} moved */
export function camera(port, moved) {
  const view = { x: 0, y: 0, zoom: 1, isSteered: false, isPart: false, wasDragged: false };

  /** @param {number} dx @param {number} dy */
  function pan(dx, dy) {
    Object.assign(view, { x: view.x + dx, y: view.y + dy, isSteered: true });
    moved();
  }

  /** The point under `x` and `y` stays where it is. @param {number} factor */
  function zoom(factor, x = port.clientWidth / 2, y = port.clientHeight / 2) {
    const by = Math.min(2, Math.max(0.01, view.zoom * factor)) / view.zoom;
    view.zoom *= by;
    pan((x - view.x) * (1 - by), (y - view.y) * (1 - by));
  }

  /** @param {{width: number, height: number}} whole */
  function fit({ width, height }) {
    const [across, down] = [port.clientWidth, port.clientHeight];
    const most = Math.min(1.1, (across - 2 * MARGIN) / width, (down - 3 * MARGIN) / height);
    view.zoom = Math.max(0.01, most);
    view.x = (across - width * view.zoom) / 2;
    view.y = (down - height * view.zoom + MARGIN / 2) / 2;
    view.isSteered = false;
    view.isPart = false;
    moved();
  }

  /**
   * All of the picture if it can then be read, or else the part around `focus`.
   * @param {{width: number, height: number}} whole @param {Area | undefined} focus
   */
  function frame(whole, focus) {
    fit(whole);
    if (view.zoom >= LEAST_LEGIBLE || !focus) return;
    /** No edge of the picture comes further in than it must.
     * @param {number} middle @param {number} length @param {number} room */
    function around(middle, length, room) {
      const spare = room - length * LEGIBLE;
      if (spare >= 0) return spare / 2;
      return Math.min(2 * MARGIN, Math.max(spare - MARGIN, room / 2 - middle * LEGIBLE));
    }
    view.x = around(focus.x + focus.width / 2, whole.width, port.clientWidth);
    view.y = around(focus.y + focus.height / 2, whole.height, port.clientHeight);
    view.zoom = LEGIBLE;
    view.isPart = true;
  }

  /** What the port shows, in the picture's units. @returns {Area} */
  const seen = () => ({
    x: -view.x / view.zoom,
    y: -view.y / view.zoom,
    width: port.clientWidth / view.zoom,
    height: port.clientHeight / view.zoom,
  });

  /** Moves only if `area` cannot be seen, or read. @param {Area} area */
  function reveal(area) {
    const { x, y, width, height } = seen();
    const isAcross = area.x >= x && area.x + area.width <= x + width;
    if (isAcross && area.y >= y && area.y + area.height <= y + height && view.zoom > 0.3) return;
    if (view.zoom <= 0.3) view.zoom = 0.8;
    /** @param {number} start @param {number} length @param {number} room */
    const centred = (start, length, room) =>
      Math.max(MARGIN, (room - length * view.zoom) / 2) - start * view.zoom;
    view.x = centred(area.x, area.width, port.clientWidth);
    view.y = centred(area.y, area.height, port.clientHeight);
    pan(0, 0);
  }

  /** @param {number} factor @param {{clientX: number, clientY: number}} at */
  function zoomAt(factor, at) {
    const { left, top } = port.getBoundingClientRect();
    zoom(factor, at.clientX - left, at.clientY - top);
  }

  /** @type {Map<number, PointerEvent>} */
  const pointers = new Map();
  port.onpointerdown = (event) => {
    if (event.button === 0) pointers.set(event.pointerId, event);
    view.wasDragged = false;
  };
  port.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || !event.buttons) return;
    /** @param {PointerEvent} a @param {PointerEvent} b */
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (!view.wasDragged && apart(event, last) < 4) return;
    view.wasDragged = true;
    port.setPointerCapture(event.pointerId);
    const other = [...pointers.values()].find((pointer) => pointer !== last);
    if (other) zoomAt(apart(event, other) / Math.max(1, apart(last, other)), other);
    else pan(event.clientX - last.clientX, event.clientY - last.clientY);
    pointers.set(event.pointerId, event);
  };
  port.onpointerup = (event) => pointers.delete(event.pointerId);
  port.onpointercancel = port.onpointerup;
  /** @param {WheelEvent} event */
  function onWheel(event) {
    event.preventDefault();
    // A pinch on a touchpad comes as small turns of the wheel with Ctrl.
    const turn = Math.max(-120, Math.min(120, event.deltaY * (event.ctrlKey ? 5 : 1)));
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(-event.deltaX, 0);
    else zoomAt(Math.exp(-turn / 500), event);
  }
  port.addEventListener("wheel", onWheel, { passive: false });
  return { view, pan, zoom, fit, frame, seen, reveal };
}
