// Tries the plan that is being written on stored readings, and shows the result.

import { api, element, find, messageOf, must } from "./console.js";

/** Of each list of alerts. */
const LISTED = 25;
const NOTHING = "No stored readings match. Meters under replay/ count if you name one.";
const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {number} count */
const number = (count) => count.toLocaleString("en");
/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @param {number} part @param {number} whole */
const share = (part, whole) => (whole ? (part / whole).toLocaleString("en", { style: "percent", maximumFractionDigits: 1 }) : "");
/** @param {string} time */
const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
/** @param {string} severity */
const badge = (severity) => element("span", { className: `badge ${severity}` }, severity);
/** @param {string} text */
const notice = (text, colour = "info") => element("p", { className: `notice ${colour}` }, text);

/** @param {...[label: string, count: number, remark: string]} figures */
function stats(...figures) {
  /** @param {typeof figures[number]} figure */
  const item = ([label, count, remark]) =>
    element("li", {}, element("span", {}, label), element("b", {}, number(count)), element("small", {}, remark));
  return element("ul", { className: "stats" }, ...figures.map(item));
}

/**
 * Numbers are set to the right.
 * @param {string} id @param {string[]} headers @param {(Child | number)[][]} rows
 */
function table(id, headers, rows) {
  if (rows.length === 0) return "";
  /** @type {(tag: "td" | "th") => (content: Child | number, at: number) => HTMLElement} */
  const cell = (tag) => (content, at) => {
    const isNumber = typeof rows[0][at] === "number";
    return element(tag, { className: isNumber ? "number" : "" }, typeof content === "number" ? number(content) : content);
  };
  const body = rows.map((row) => element("tr", {}, ...row.map(cell("td"))));
  const head = element("thead", {}, element("tr", {}, ...headers.map(cell("th"))));
  return element("div", { id, className: "table" }, element("table", {}, head, element("tbody", {}, ...body)));
}

/** @param {Preview} answer */
function preview({ in: taken, out, cut, alerts, stages, series }) {
  if (taken === 0) return [notice(NOTHING)];
  // The aggregator drew it, and escaped every name in it.
  /** @param {SeriesPreview} one */
  const figure = (one) => element("figure", {},
    element("figcaption", {}, element("b", {}, one.meter), ` ${one.channel} `,
      element("small", {}, `${number(one.in)} in (line), ${number(one.out)} out (dots)`,
        one.flagged ? `, ${number(one.flagged)} flagged (larger dots)` : "")),
    element("div", { innerHTML: must(one.chart) }));
  return [
    stats(["Before", taken, cut ? "readings, the first of those that match" : "readings"],
      ["After", out, `${share(out, taken)} of them`], ["Alerts", alerts, "from the plan's own detectors"]),
    ...series.filter((one) => one.chart).map(figure),
    table("stage-counts", ["Stage", "In", "Out"], stages.map((stage, at) => [`${at + 1}. ${stage.kind}`, stage.in, stage.out])),
  ];
}

/** @param {Backtest} answer */
function backtest({ readings, meters, from, to, counts, both, new: fresh, lost }) {
  if (readings === 0 || !from || !to) return [notice(NOTHING)];
  /** @param {Outcome} key */
  const total = (key) => counts.reduce((sum, row) => sum + row[key], 0);
  /** @param {Outcome} key @param {string} title @param {Alert[]} alerts */
  const list = (key, title, alerts) => {
    /** @param {Alert} alert */
    const item = (alert) => element("li", {}, badge(alert.severity), element("span", {}, alert.message),
      element("small", {}, `${alert.kind.replace("_", " ")}, ${date(alert.start)}`));
    const heading = `${title}${total(key) > alerts.length ? `: the first ${alerts.length} of ${number(total(key))}` : ""}`;
    return alerts.length === 0 ? "" : element("details", { id: `${key}-alerts`, open: key !== "both" },
      element("summary", {}, heading), element("ul", { className: "told" }, ...alerts.map(item)));
  };
  return [
    element("p", {}, `${counted(readings, "reading")} of ${counted(meters, "meter")}, from ${date(from)} to ${date(to)}.`),
    stats(["In both", total("both"), "alerts that stay"], ["New", total("new"), "only from this plan"], ["Lost", total("lost"), "only from the current one"]),
    table("alert-counts", ["Kind", "Severity", "Both", "New", "Lost"],
      counts.map((row) => [row.kind.replace("_", " "), badge(row.severity), row.both, row.new, row.lost])),
    list("new", "New alerts", fresh), list("lost", "Alerts that would be lost", lost),
    list("both", "Alerts in both", both.map((pair) => pair.tried)),
  ];
}

/**
 * `currentText` gives the plan as it is now.
 * @param {() => Promise<string>} currentText
 */
export function offerTrials(currentText) {
  const [form, result] = [find("#trial form", HTMLFormElement), find("#result")];
  /** @type {AbortController | undefined} */
  let running;
  form.onsubmit = async (event) => {
    event.preventDefault();
    running?.abort();
    const own = running = new AbortController();
    const filled = /** @type {[string, string][]} */ ([...new FormData(form)]).filter(([, value]) => value);
    const { meter, label, from, to, against } = Object.fromEntries(filled);
    /** @param {string | undefined} day */
    const midnight = (day) => day && new Date(`${day}T00:00`);
    const labels = Object.fromEntries(label ? [must(label.match(/(.*?)=(.*)/)).slice(1)] : []);
    const readings = { meter, labels, from: midnight(from), to: midnight(to) };
    const cancel = element("button", { className: "small", onclick: () => { own.abort(); result.replaceChildren(); } }, "Cancel");
    result.replaceChildren(element("div", { className: "waiting" }, element("progress", { ariaLabel: "Running" }), cancel));
    try {
      const text = await currentText();
      result.replaceChildren(...must(event.submitter).getAttribute("value") === "preview"
        ? preview(await api("POST", "/api/v1/plan-previews", { text, readings, timezone }, own.signal))
        : backtest(await api("POST", "/api/v1/backtests", { text, readings, against, most: LISTED }, own.signal)));
    } catch (error) {
      if (!own.signal.aborted) result.replaceChildren(notice(messageOf(error), "critical"));
    }
  };
}
