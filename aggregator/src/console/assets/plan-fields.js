// The inputs for a table of a plan, as forms.json describes it. They change that table in place.

import { element, find, must } from "./console.js";
import { conditionTree } from "./plan-query.js";

/** @type {Forms} */
export const forms = JSON.parse(must(find("#editor").dataset.forms));

/** @param {unknown} value @returns {value is Table} */
export const isTable = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

/** @param {HasFields} form */
export const fieldsOf = ({ fields = [], of = [] }) => [...fields, ...of.flatMap((name) => forms.tables[name])];

/**
 * What is no number stays text, and the aggregator says what is wrong with it.
 * @param {string} text
 */
export const numberOrText = (text) => (text.trim() !== "" && Number.isFinite(Number(text)) ? Number(text) : text);

/** @param {string} text */
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
/** @param {string} line */
const pair = (line) => must(line.match(/^([^=]*?)\s*(?:=\s*(.*))?$/)).slice(1).map((part) => part ?? "");

/**
 * For each type: its value as text, and back.
 * @type {Record<string, [(value: Value) => string, (text: string) => Value]>}
 */
const TEXTS = {
  text: [String, (text) => text],
  number: [String, numberOrText],
  lines: [(list) => [list].flat().join("\n"), lines],
  pairs: [
    (table) => Object.entries(table ?? {}).map((entry) => entry.join(" = ")).join("\n"),
    (text) => Object.fromEntries(lines(text).map(pair)),
  ],
};
Object.assign(TEXTS, { secret: TEXTS.text, choice: TEXTS.text, window: TEXTS.number });

let lists = 0;

/** @param {Field} form @param {Value | undefined} value @param {Setter} set */
function input({ key, type, choices = [], hint, default: usual }, value, set) {
  if (type === "switch") {
    /** @param {{ target: HTMLInputElement }} event */
    const oninput = ({ target }) => set(target.checked || undefined);
    return [element("input", { name: key, type: "checkbox", checked: value === true, oninput })];
  }
  const [show, read] = TEXTS[type];
  const [text, placeholder] = [value === undefined ? "" : show(value), String(usual ?? hint ?? "")];
  /** @type {{ name: string, oninput: (event: { target: { value: string } }) => void }} */
  const common = { name: key, oninput: ({ target }) => set(target.value === "" ? undefined : read(target.value)) };
  if (type === "choice") {
    const offered = new Set([...choices, text].filter((choice) => choice && choice !== usual));
    const options = [...offered].map((choice) => new Option(choice, choice, false, choice === text));
    return [element("select", { name: key, onchange: common.oninput }, new Option(placeholder, ""), ...options)];
  }
  const typed = /** @type {const} */ ({ ...common, value: text, placeholder, spellcheck: false, autocomplete: "off", autocapitalize: "off" });
  if (type === "lines" || type === "pairs") return [element("textarea", { ...typed, rows: 2 })];
  const box = element("input", type === "secret" ? { ...typed, type: "password", autocomplete: "new-password" } : typed);
  if (choices.length === 0) return [box];
  const list = element("datalist", { id: `choices-${++lists}` }, ...choices.map((choice) => new Option(choice)));
  box.setAttribute("list", list.id);
  return [box, list];
}

/**
 * Marks an element as the place for mistakes at this path of the plan, and below it.
 * @param {string} path @param {HTMLElement} owner
 */
export function place(path, owner) {
  owner.dataset.path = path;
  owner.append(element("p", { className: "problem" }));
  return owner;
}

/** @param {string} title @param {boolean} isOpen @param {...Child} content */
export function folded(title, isOpen, ...content) {
  return element("details", { open: isOpen }, element("summary", {}, title), ...content);
}

/**
 * A table under `key`, which the plan has only while there is something in it.
 * @param {Table} table @param {string} key @param {() => void} changed
 * @returns {[Table, () => void]}
 */
export function subtable(table, key, changed) {
  const inner = isTable(table[key]) ? table[key] : {};
  return [inner, () => {
    if (Object.keys(inner).length > 0) table[key] = inner;
    else delete table[key];
    changed();
  }];
}

/**
 * @param {Field} form @param {Table} table @param {string} path @param {() => void} changed
 * @returns {HTMLElement}
 */
function field(form, table, path, changed) {
  const { key, type, title, help } = form;
  /** @type {Setter} */
  const set = (value) => {
    if (value === undefined) delete table[key];
    else table[key] = value;
    changed();
  };
  if (type === "condition") {
    return place(path + key, element("div", { className: "whole" }, conditionTree(table[key], set)));
  }
  if (type === "table") {
    const [inner, keep] = subtable(table, key, changed);
    const details = folded(title ?? key, key in table, fields(fieldsOf(form), inner, `${path}${key}.`, keep));
    return place(path + key, Object.assign(details, { className: "whole" }));
  }
  const parts = [element("span", {}, key), ...input(form, table[key], set), help ? element("small", {}, help) : ""];
  return place(path + key, element("label", { className: `field of-${type}` }, ...parts));
}

/**
 * `path` is that of the table, with a dot at its end.
 * @param {Field[]} list @param {Table} table @param {string} path @param {() => void} changed
 */
export function fields(list, table, path, changed) {
  return element("div", { className: "fields" }, ...list.map((form) => field(form, table, path, changed)));
}
