// A query's condition as a tree. A node is a group, { join, parts }, or a test, { field, label, test, value }.

import { element } from "./console.js";
import { forms, isTable, numberOrText } from "./plan-fields.js";

const JOINS = { all: "All of these", any: "Any of these", none: "None of these" };
const words = (name) => name.replace("_", " ").replace("labels", "label");
const entries = (table) => (isTable(table) ? Object.entries(table) : []);

/** Everything in one table must hold. */
function read(condition) {
  const tests = (field, table, label) => entries(table).map(([test, value]) => ({ field, label, test, value }));
  const parts = entries(condition).flatMap(([key, inner]) => {
    if (key === "all" || key === "any") return { join: key, parts: [inner].flat().map(read) };
    if (key === "labels") return entries(inner).flatMap(([label, table]) => tests(key, table, label));
    if (key !== "not") return tests(key, inner);
    const negated = read(inner);
    return { join: "none", parts: negated.join === "any" ? negated.parts : [negated] };
  });
  return parts.length === 1 ? parts[0] : { join: "all", parts };
}

function write({ join, parts, field, label, test, value }) {
  if (!join) return { [field]: field === "labels" ? { [label ?? ""]: { [test]: value } } : { [test]: value } };
  const some = parts.length === 1 ? write(parts[0]) : { [join === "all" ? "all" : "any"]: parts.map(write) };
  return join === "none" ? { not: some } : some;
}

function select(ariaLabel, options, chosen, choose) {
  const all = options.map(([value, text]) => new Option(text, value, false, value === chosen));
  return element("select", { ariaLabel, onchange: ({ target }) => choose(target.value) }, ...all);
}

function freshTest(field = "value") {
  const value = { value: 0, flags: forms.flags[0], time: new Date().toISOString().slice(0, 10) }[field] ?? "";
  return { field, test: forms.conditions[field][0], value };
}

function drawTest(node, changed, remover) {
  const set = (key) => (text) => {
    node[key] = key === "value" && node.field === "value" ? numberOrText(text) : text;
    changed();
  };
  const box = (key, ariaLabel) => element("input", {
    ariaLabel, placeholder: ariaLabel.toLowerCase(), value: node[key] ?? "", spellcheck: false,
    oninput: ({ target }) => set(key)(target.value),
  });
  const named = (names) => names.map((name) => [name, words(name)]);
  const switchField = (field) => {
    const next = drawTest(Object.assign(node, freshTest(field)), changed, remover);
    row.replaceWith(next);
    next.firstChild.focus();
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

function drawGroup(node, changed, remover = "") {
  const list = element("div", { className: "parts" });
  const draw = (part) => {
    const remove = element("button", { className: "quiet small", ariaLabel: `Remove this ${part.join ? "group" : "condition"}` }, "✕");
    remove.onclick = () => {
      list.children[node.parts.indexOf(part)].remove();
      node.parts.splice(node.parts.indexOf(part), 1);
      join.focus();
      changed();
    };
    return (part.join ? drawGroup : drawTest)(part, changed, remove);
  };
  const adder = (text, className, make) => element("button", { className: `quiet small ${className}`, onclick: () => {
    node.parts.push(make());
    list.appendChild(draw(node.parts.at(-1))).querySelector("select").focus();
    changed();
  } }, text);
  const join = select("What must hold", Object.entries(JOINS), node.join, (value) => {
    node.join = value;
    changed();
  });
  list.append(...node.parts.map(draw));
  const adders = element("footer", { className: "row" }, adder("+ Condition", "add-test", freshTest),
    adder("+ Group", "add-group", () => ({ join: node.join === "any" ? "all" : "any", parts: [freshTest()] })));
  const head = element("header", { className: "row" }, join, remover);
  return element("div", { className: "group", role: "group" }, head, list, adders);
}

/** `set` is given the whole condition after each change. */
export function conditionTree(condition, set) {
  const top = read(condition);
  const root = top.join ? top : { join: "all", parts: [top] };
  return drawGroup(root, () => set(write(root)));
}
