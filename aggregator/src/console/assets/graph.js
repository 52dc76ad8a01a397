// Shows the reading under the pointer, and zooms to what it is dragged across.

import { element, must } from "./console.js";

/** A shorter drag is a click. */
const LEAST_PIXELS = 8;
const brush = element("div", { id: "brush", hidden: true });
const readout = element("div", { id: "readout", hidden: true });
document.body.append(brush, readout);

const dates = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });
/** @param {number | null} value */
const number = (value) => value?.toLocaleString("en-GB", Math.abs(value) < 10 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
/** @type {(Chart & { x: number }) | null} */
let drag = null;

/**
 * @param {Event} event
 * @returns {Chart | null}
 */
function graphAt(event) {
  const graph = event.target instanceof Element && event.target.closest(".graph svg")?.closest(".graph");
  if (!(graph instanceof HTMLElement)) return null;
  const [from, to] = [Number(graph.dataset.from), Number(graph.dataset.to)];
  // The box of the SVG element itself, without the labels that stick out of it.
  const box = must(graph.querySelector(".chart > svg")).getBoundingClientRect();
  /** @param {number} x */
  const within = (x) => Math.min(Math.max(x, box.left), box.right);
  return {
    graph, box, from, within,
    timeAt: (x) => from + (within(x) - box.left) / box.width * (to - from),
    xAt: (time) => box.left + (time - from) / (to - from) * box.width,
  };
}

/** @param {Chart} chart @param {number} left @param {number} right @param {...Child} text */
function show({ box }, left, right, ...text) {
  const top = box.top + scrollY;
  Object.assign(brush.style, { left: `${left + scrollX}px`, top: `${top}px`, width: `${right - left}px`, height: `${box.height}px` });
  readout.replaceChildren(...text);
  brush.hidden = readout.hidden = false;
  const x = right + 10 + readout.offsetWidth < box.right ? right + 10 : Math.max(left - 10 - readout.offsetWidth, 0);
  Object.assign(readout.style, { left: `${x + scrollX}px`, top: `${top + 4}px` });
}

function hide() {
  brush.hidden = readout.hidden = true;
  drag = null;
}

/** @param {Chart} chart @param {number} x */
function read(chart, x) {
  /** @type {Point[]} */
  const points = chart.graph.points ??= JSON.parse(must(chart.graph.dataset.points));
  /** @param {Point} point */
  const distance = ([after]) => Math.abs(chart.xAt(chart.from + after) - x);
  const nearest = points.reduce((best, one) => (distance(one) < distance(best) ? one : best), [Infinity, [0, 0, 0]]);
  if (distance(nearest) > 40) return hide();
  const [after, [low, mean, high]] = nearest;
  const at = chart.xAt(chart.from + after);
  const value = element("b", {}, `${number(mean)} ${chart.graph.dataset.unit}`);
  show(chart, at, at, value, Number(low) < Number(high) ? `  mean of ${number(low)} to ${number(high)}\n` : "\n", dates.format(chart.from + after));
}

/** @param {Chart & { x: number }} drag @param {PointerEvent} event */
const ends = ({ x, within }, event) => [x, event.clientX].map(within).sort((a, b) => a - b);

document.addEventListener("pointerdown", (event) => {
  const chart = event.button === 0 && graphAt(event);
  if (!chart) return hide();
  read(chart, event.clientX);
  drag = { ...chart, x: event.clientX };
});

document.addEventListener("pointermove", (event) => {
  if (drag) {
    const [left, right] = ends(drag, event);
    if (right - left >= LEAST_PIXELS) show(drag, left, right, dates.formatRange(drag.timeAt(left), drag.timeAt(right)));
    return;
  }
  const chart = graphAt(event);
  if (chart) read(chart, event.clientX);
  else hide();
});

document.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const [[left, right], { timeAt }] = [ends(drag, event), drag];
  drag = null;
  if (right - left < LEAST_PIXELS) return;
  // The click that follows must not open the alert that the drag ended on.
  document.addEventListener("click", (click) => click.preventDefault(), { once: true, signal: AbortSignal.timeout(100) });
  const address = new URL(location.href);
  address.searchParams.delete("last");
  address.searchParams.set("from", new Date(Math.floor(timeAt(left) / 1000) * 1000).toISOString());
  address.searchParams.set("to", new Date(Math.ceil(timeAt(right) / 1000) * 1000).toISOString());
  location.assign(address);
});

// An alert's stripe is a link, which the browser would drag away.
document.addEventListener("dragstart", (event) => drag && event.preventDefault());
document.addEventListener("pointercancel", hide);
document.addEventListener("keydown", (event) => event.key === "Escape" && hide());
addEventListener("pageshow", hide);
