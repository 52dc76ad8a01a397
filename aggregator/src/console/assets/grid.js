// Moves through time and over the map with no new page, so that the view stays as it is.

import { find, must, refresh } from "./console.js";

const map = find("#map", SVGSVGElement);
const slider = find("#time", HTMLInputElement);
const view = map.viewBox.baseVal;
let whole = DOMRect.fromRect(view);
const MOST_ZOOM = 200;
/** A shorter drag is a click. */
const LEAST_PIXELS = 5;

const wanted = new URL(location.href);
let isFetching = false;

/** One request at a time, and then another if the address has moved on. */
async function catchUp() {
  if (isFetching) return;
  isFetching = true;
  for (let shown; shown !== wanted.href; await refresh()) {
    shown = wanted.href;
    history.replaceState(null, "", shown);
  }
  isFetching = false;
}

slider.addEventListener("input", () => {
  const { endsNow } = slider.dataset;
  const [from, to] = [Number(slider.dataset.from), Number(slider.dataset.to)];
  const isNow = endsNow !== undefined && slider.value === slider.max;
  const time = new Date(Math.round((from + (to - from) * +slider.value / +slider.max) / 1000) * 1000);
  const at = isNow ? "" : time.toISOString();
  slider.ariaValueText = isNow ? "now" : time.toLocaleString("en-GB");
  find("#find [name=at]", HTMLInputElement).value = at;
  if (isNow) wanted.searchParams.delete("at");
  else wanted.searchParams.set("at", at);
  if (endsNow === undefined) wanted.searchParams.set("to", new Date(to).toISOString());
  catchUp();
});

const isZoomed = () => view.width < 0.99 * whole.width;
const pixel = () => Math.max(view.width / map.clientWidth, view.height / map.clientHeight);

/** Shows each label that covers no symbol, and no label before it. */
function arrange() {
  const size = pixel();
  map.style.setProperty("--pixel", String(size));
  map.classList.toggle("zoomed", isZoomed());
  /** @param {Element} group */
  const box = (group) => {
    const { e, f } = must(group.parentElement?.closest("g")).transform.baseVal[0].matrix;
    return { x: e / size, y: f / size, half: 6 };
  };
  const taken = [...map.querySelectorAll("a:not(.bus) .symbol")].map(box);
  for (const label of ["text.first", "a:not(.bus) text:not(.first)", ".bus text:not(.first)"].flatMap((css) => [...map.querySelectorAll(css)])) {
    const { x, y } = box(must(label.parentElement));
    const own = { x, y: y + Number(label.getAttribute("y")), half: 3.2 * label.textContent.length + 3 };
    /** @param {typeof own} other */
    const isClear = (other) => Math.abs(other.x - own.x) > other.half + own.half || Math.abs(other.y - own.y) > 13;
    const fits = label.closest(".chosen") !== null || taken.every(isClear);
    if (label.classList.toggle("fits", fits)) taken.push(own);
  }
}

/**
 * Keeps the middle of the view over the drawing.
 * @param {number} right @param {number} down
 */
function move(right, down) {
  /** @param {number} start @param {number} length @param {number} first @param {number} last */
  const within = (start, length, first, last) =>
    (isZoomed() ? Math.min(Math.max(start, first - length / 2), last - length / 2) : first);
  view.x = within(view.x + right, view.width, whole.left, whole.right);
  view.y = within(view.y + down, view.height, whole.top, whole.bottom);
}

/** @param {number} factor */
function zoom(factor, around = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  factor = Math.min(Math.max(view.width * factor, whole.width / MOST_ZOOM), whole.width) / view.width;
  [view.width, view.height] = [view.width * factor, view.height * factor];
  move((around.x - view.x) * (1 - factor), (around.y - view.y) * (1 - factor));
  arrange();
}

/** @param {MouseEvent} event */
const pointAt = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(must(map.getScreenCTM()).inverse());

// The plain wheel scrolls the page. A pinch on a touchpad comes as a wheel with Ctrl.
map.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(Math.exp(Math.min(Math.max(event.deltaY, -40), 40) / 100), pointAt(event));
}, { passive: false });
map.addEventListener("dblclick", (event) => zoom(0.4, pointAt(event)));
map.addEventListener("dragstart", (event) => event.preventDefault());

map.addEventListener("keydown", (event) => {
  const step = view.width / 10;
  const act = {
    ArrowLeft: () => move(-step, 0), ArrowRight: () => move(step, 0), ArrowUp: () => move(0, -step), ArrowDown: () => move(0, step),
    "+": () => zoom(0.6), "=": () => zoom(0.6), "-": () => zoom(1 / 0.6),
  }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
});

/** @type {{ point: DOMPoint, x: number, y: number } | null} */
let grip = null;
map.addEventListener("pointerdown", (event) => { grip = { point: pointAt(event), x: event.clientX, y: event.clientY }; });
map.addEventListener("pointermove", (event) => {
  if (!grip || !(event.buttons & 1)) return;
  if (Math.hypot(event.clientX - grip.x, event.clientY - grip.y) < LEAST_PIXELS && !map.hasPointerCapture(event.pointerId)) return;
  // The click that ends a drag then goes to the map, and chooses nothing.
  map.setPointerCapture(event.pointerId);
  const point = pointAt(event);
  move(grip.point.x - point.x, grip.point.y - point.y);
});

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const factor = event.target.closest("[data-zoom]")?.getAttribute("data-zoom");
  if (factor) zoom(+factor);
  const link = event.target.closest("[data-choose]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const id = new URL(must(link.getAttribute("href")), location.href).searchParams.get("id");
  if (id === null) wanted.searchParams.delete("id");
  else wanted.searchParams.set("id", id);
  catchUp();
});

document.addEventListener("refreshed", () => {
  const box = must(find("#drawing", SVGElement).dataset.box);
  if (!isZoomed()) map.setAttribute("viewBox", box);
  whole = new DOMRect(...box.split(" ").map(Number));
  arrange();
});
new ResizeObserver(arrange).observe(map);
