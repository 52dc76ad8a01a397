// Drags a stage to a place in the chain. Pointer events serve a mouse, a pen and a finger alike.

import { element, find } from "./console.js";

/** A shorter way is a click. */
const SLACK = 5;
/** This near the window's edge, the page scrolls. */
const EDGE = 60;

/**
 * The place in the list that the pointer is at, from 0 to its length, or -1 if it is beside the list.
 * @param {Element} list @param {number} x @param {number} y
 */
function placeAt(list, x, y) {
  const { left, right } = list.getBoundingClientRect();
  /** @param {HTMLElement} card */
  const isAbove = (card) => card.getBoundingClientRect().top + card.offsetHeight / 2 < y;
  const cards = /** @type {HTMLElement[]} */ ([...list.querySelectorAll(":scope > .step")]);
  return x < left || x > right ? -1 : cards.filter(isAbove).length;
}

/**
 * `dropped` is given the place in the list with the id `listId`, which counts the dragged stage if it is in it.
 * @param {HTMLElement} handle @param {string} title @param {string} listId @param {(place: number) => void} dropped
 */
export function draggable(handle, title, listId, dropped) {
  handle.onpointerdown = (start) => {
    if (start.button !== 0) return;
    const list = find(`#${listId}`);
    const ghost = element("div", { className: "ghost" }, title);
    const ended = new AbortController();
    let [last, place, frame] = [start, -1, 0];
    const mark = () => [...list.children].forEach((child, at) => child.classList.toggle("landing", at === place));
    const follow = () => {
      const { clientX: x, clientY: y } = last;
      place = placeAt(list, x, y);
      if (place >= 0) scrollBy(0, Math.min(y - EDGE, 0) / 4 + Math.max(y - innerHeight + EDGE, 0) / 4);
      ghost.style.translate = `${x + 10}px ${y + 10}px`;
      mark();
      frame = requestAnimationFrame(follow);
    };
    /** @param {PointerEvent | KeyboardEvent} event */
    const end = (event) => {
      ended.abort();
      if (!ghost.isConnected) return;
      const landing = event.type === "pointerup" && "clientX" in event ? placeAt(list, event.clientX, event.clientY) : -1;
      cancelAnimationFrame(frame);
      ghost.remove();
      place = -1;
      mark();
      if (landing >= 0) dropped(landing);
    };
    /** @type {<Type extends keyof WindowEventMap>(type: Type, act: (event: WindowEventMap[Type]) => void) => void} */
    const on = (type, act) => addEventListener(type, act, { signal: ended.signal });
    on("pointermove", (event) => {
      last = event;
      if (ghost.isConnected || Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < SLACK) return;
      document.body.append(ghost);
      follow();
    });
    on("pointerup", end);
    on("pointercancel", end);
    on("keydown", (event) => event.key === "Escape" && end(event));
  };
}
