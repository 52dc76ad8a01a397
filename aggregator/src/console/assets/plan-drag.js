// Drags a stage to a place in the chain. Pointer events serve a mouse, a pen and a finger alike.

import { element } from "./console.js";

/** A shorter way is a click. */
const SLACK = 5;
/** This near the window's edge, the page scrolls. */
const EDGE = 60;

/** The place in the list that the pointer is at, from 0 to its length, or -1 if it is beside the list. */
function placeAt(list, x, y) {
  const { left, right } = list.getBoundingClientRect();
  const isAbove = (card) => card.getBoundingClientRect().top + card.offsetHeight / 2 < y;
  return x < left || x > right ? -1 : [...list.querySelectorAll(":scope > .step")].filter(isAbove).length;
}

/** `dropped` is given the place in the list with the id `listId`, which counts the dragged stage if it is in it. */
export function draggable(handle, title, listId, dropped) {
  handle.onpointerdown = (start) => {
    if (start.button !== 0) return;
    const list = document.getElementById(listId);
    const ghost = element("div", { className: "ghost" }, title);
    const ended = new AbortController();
    let [last, place, frame] = [start, -1];
    const mark = () => [...list.children].forEach((child, at) => child.classList.toggle("landing", at === place));
    const follow = () => {
      const { clientX: x, clientY: y } = last;
      place = placeAt(list, x, y);
      if (place >= 0) scrollBy(0, Math.min(y - EDGE, 0) / 4 + Math.max(y - innerHeight + EDGE, 0) / 4);
      ghost.style.translate = `${x + 10}px ${y + 10}px`;
      mark();
      frame = requestAnimationFrame(follow);
    };
    const end = (event) => {
      ended.abort();
      if (!ghost.isConnected) return;
      const landing = event.type === "pointerup" ? placeAt(list, event.clientX, event.clientY) : -1;
      cancelAnimationFrame(frame);
      ghost.remove();
      place = -1;
      mark();
      if (landing >= 0) dropped(landing);
    };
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
