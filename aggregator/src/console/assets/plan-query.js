// A query's condition as a tree. A node is a group, { join, parts }, or a test, { field, label, test, value }.

import { element, must } from "./console.js";
import { forms, isTable, numberOrText } from "./plan-fields.js";

const JOINS = { all: "All of these", any: "Any of these", none: "None of these" };
/** @param {string} name */
const words = (name) => name.replace("_", " ").replace("labels", "label");
/** @param {Value | undefined} table */
const entries = (table) => (isTable(table) ? Object.entries(table) : []);

/**
 * Everything in one table must hold.
 * @param {Value | undefined} condition
 * @returns {Condition}
 */
function read(condition) {
  /** @param {string} field @param {Value} table @param {string} [label] */
  const tests = (field, table, label) => entries(table).map(([test, value]) => ({ field, label, test, value }));
  const parts = entries(condition).flatMap(/** @returns {Condition | Condition[]} */ ([key, inner]) => {
    if (key === "all" || key === "any") return { join: key, parts: [inner].flat().map(read) };
    if (key === "labels") return entries(inner).flatMap(([label, table]) => tests(key, table, label));
    if (key !== "not") return tests(key, inner);
    const negated = read(inner);
    return { join: "none", parts: negated.join === "any" ? negated.parts : [negated] };
  });
  return parts.length === 1 ? parts[0] : { join: "all", parts };
}

/** @param {Condition} node @returns {Table} */
function write(node) {
  if (!node.join) {
    const { field, label, test, value } = node;
    return { [field]: field === "labels" ? { [label ?? ""]: { [test]: value } } : { [test]: value } };
  }
  const { join, parts } = node;
  const some = parts.length === 1 ? write(parts[0]) : { [join === "all" ? "all" : "any"]: parts.map(write) };
  return join === "none" ? { not: some } : some;
}

/** @param {string} ariaLabel @param {string[][]} options @param {Value} chosen @param {(value: string) => void} choose */
function select(ariaLabel, options, chosen, choose) {
  const all = options.map(([value, text]) => new Option(text, value, false, value === chosen));
  return element("select", { ariaLabel, onchange: ({ target }) => choose(target.value) }, ...all);
}

/** @returns {Test} */
function freshTest(field = "value") {
  const value = { value: 0, flags: forms.flags[0], time: new Date().toISOString().slice(0, 10) }[field] ?? "";
  return { field, test: forms.conditions[field][0], value };
}

/** @param {Test} node @param {() => void} changed @param {Child} remover */
function drawTest(node, changed, remover) {
  /** @type {(key: "label" | "test" | "value") => (text: string) => void} */
  const set = (key) => (text) => {
    if (key === "value" && node.field === "value") node.value = numberOrText(text);
    else node[key] = text;
    changed();
  };
  /** @param {"label" | "value"} key @param {string} ariaLabel */
  const box = (key, ariaLabel) => element("input", {
    ariaLabel, placeholder: ariaLabel.toLowerCase(), value: String(node[key] ?? ""), spellcheck: false,
    oninput: ({ target }) => set(key)(target.value),
  });
  /** @param {string[]} names */
  const named = (names) => names.map((name) => [name, words(name)]);
  /** @param {string} field */
  const switchField = (field) => {
    const next = drawTest(Object.assign(node, freshTest(field)), changed, remover);
    row.replaceWith(next);
    must(next.querySelector("select")).focus();
    changed();
  };
  const row = element("div", { className: "test" },
    select("Field", named(Object.keys(forms.conditions)), node.field, switchField),
    node.field === "labels" ? box("label", "Name") : "",
    select("Test", named(forms.conditions[node.field] ?? []), node.test, set("test")),
    node.field === "flags" ? select("Flag", named(forms.flags), node.value, set("value")) : box("value", "Value"),
    remover);
  return row;
}

/**
 * @param {Group} node @param {() => void} changed @param {Child} remover
 * @returns {HTMLElement}
 */
function drawGroup(node, changed, remover = "") {
  const list = element("div", { className: "parts" });
  /** @param {Condition} part */
  const draw = (part) => {
    const remove = element("button", { className: "quiet small", ariaLabel: `Remove this ${part.join ? "group" : "condition"}` }, "✕");
    remove.onclick = () => {
      list.children[node.parts.indexOf(part)].remove();
      node.parts.splice(node.parts.indexOf(part), 1);
      join.focus();
      changed();
    };
    return part.join ? drawGroup(part, changed, remove) : drawTest(part, changed, remove);
  };
  /** @param {string} text @param {string} className @param {() => Condition} make */
  const adder = (text, className, make) => element("button", { className: `quiet small ${className}`, onclick: () => {
    const part = make();
    node.parts.push(part);
    must(list.appendChild(draw(part)).querySelector("select")).focus();
    changed();
  } }, text);
  const join = select("What must hold", Object.entries(JOINS), node.join, (value) => {
    node.join = /** @type {Group["join"]} */ (value);
    changed();
  });
  list.append(...node.parts.map(draw));
  const adders = element("footer", { className: "row" }, adder("+ Condition", "add-test", freshTest),
    adder("+ Group", "add-group", () => ({ join: node.join === "any" ? "all" : "any", parts: [freshTest()] })));
  const head = element("header", { className: "row" }, join, remover);
  return element("div", { className: "group", role: "group" }, head, list, adders);
}

/**
 * `set` is given the whole condition after each change.
 * @param {Value | undefined} condition @param {Setter} set
 */
export function conditionTree(condition, set) {
  const top = read(condition);
  /** @type {Group} */
  const root = top.join ? top : { join: "all", parts: [top] };
  return drawGroup(root, () => set(write(root)));
}
