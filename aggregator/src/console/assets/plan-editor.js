// Builds a plan. The forms hold it as JSON; the aggregator turns that into TOML and back, and finds the mistakes.

import { api, element, find, messageOf, must, tell } from "./console.js";
import { draggable } from "./plan-drag.js";
import { fields, fieldsOf, folded, forms, isTable, place, subtable } from "./plan-fields.js";
import { offerTrials } from "./plan-trials.js";

const [editor, toml, save, verdict] = [find("#editor"), find("#toml", HTMLTextAreaElement), find("#save"), find("#verdict")];
/** That of the plan that is edited, unless this is a new one. */
const { name } = editor.dataset;
const TYPING = 200;

/** @type {Table} */
let plan = {};
/** @type {number | undefined} */
let revision;
let savedText = "";
/**
 * What the aggregator has yet to see, if anything.
 * @type {NewDraft | undefined}
 */
let unchecked;
let [checking, timer] = [Promise.resolve(), 0];
/** @type {Mistake | null} */
let mistake = null;

/** @param {NewDraft} draft */
function changed(draft = { plan }) {
  unchecked = draft;
  clearTimeout(timer);
  timer = setTimeout(() => check().catch((error) => tell(messageOf(error), true)), TYPING);
}

/** Returns once the text and the forms agree. */
function check() {
  const ask = async () => {
    while (unchecked) {
      const draft = unchecked;
      const answer = await api("POST", "/api/v1/plan-drafts", draft);
      if (unchecked !== draft) continue;
      unchecked = undefined;
      if (draft.plan) toml.value = answer.text;
      else if (answer.plan) draw(answer.plan);
      // They would overwrite a text that is only half typed.
      for (const id of ["#forms", "#palette"]) find(id).inert = !answer.plan;
      show(answer.mistake);
    }
  };
  return checking = checking.then(ask, ask);
}

/**
 * At the field that is nearest to it, or else beside the text.
 * @param {Mistake | null} found
 */
function show(found) {
  mistake = found;
  editor.querySelectorAll(".problem").forEach((one) => one.replaceChildren());
  editor.querySelectorAll("[aria-invalid]").forEach((one) => { one.ariaInvalid = null; });
  const isLacking = found !== null && !found.path && !found.line;
  verdict.className = `badge ${!found ? "good" : isLacking ? "info" : "critical"}`;
  verdict.textContent = !found ? "valid" : isLacking ? "unfinished" : "has a mistake";
  if (!found) return;
  const places = /** @type {HTMLElement[]} */ ([...editor.querySelectorAll("[data-path]")]);
  const holders = places.filter(({ dataset }) => `${found.path}.`.startsWith(`${dataset.path}.`));
  const holder = holders.at(-1);
  const beside = find("#mistake");
  beside.replaceChildren(found.line ? `Line ${found.line}: ` : "", found.cause);
  beside.classList.toggle("faint", isLacking);
  holder?.querySelector(":scope > .problem")?.replaceChildren(found.cause);
  holder?.querySelector(":scope > :is(input, select, textarea)")?.setAttribute("aria-invalid", "true");
  holders.forEach((one) => { one.closest("details")?.setAttribute("open", ""); });
  return holder;
}

/**
 * Changes a list, and gives the focus to what is then at `focus` in it.
 * @param {List} list @param {(tables: Table[]) => void} change @param {number} focus @param {string} news
 */
function rearrange(list, change, focus, news) {
  change(plan[list] = steps(list));
  draw(plan);
  changed();
  const cards = document.querySelectorAll(`#${list} > .step`);
  (cards[Math.min(focus, cards.length - 1)]?.querySelector("button") ?? find("#palette button")).focus();
  find("#moves").textContent = news;
}

/** @param {List} list */
const steps = (list) => [plan[list] ?? []].flat().filter(isTable);

/** @param {List} list @param {Kind} form */
function add(list, form, at = steps(list).length) {
  const starts = fieldsOf(form).filter((field) => "start" in field).map(({ key, start }) => [key, structuredClone(start)]);
  const step = { kind: form.kind, ...Object.fromEntries(starts) };
  rearrange(list, (all) => all.splice(at, 0, step), at, `Added ${form.kind} as ${list} ${at + 1}.`);
}

/** @param {List} list @param {number} from @param {number} to */
function move(list, from, to) {
  if (to < 0 || to >= steps(list).length) return;
  rearrange(list, (all) => all.splice(to, 0, ...all.splice(from, 1)), to, `It is now ${list} ${to + 1}.`);
}

/**
 * What a destination needs comes first, and what takes a whole row last.
 * @param {Field} field
 */
const rank = (field) => ("start" in field ? 0 : ["table", "lines", "pairs"].includes(field.type) ? 2 : 1);

/** @param {List} list @param {Table} step @param {number} at @param {Table[]} all */
function card(list, step, at, all) {
  /** @type {HasFields & { about: string }} */
  const form = forms[list].find(({ kind }) => kind === step.kind) ?? { about: "There is no such kind." };
  const [path, title] = [`${list}.${at}`, `${step.kind}, ${list} ${at + 1}`];
  const remove = () => rearrange(list, (tables) => tables.splice(at, 1), at, `Removed ${title}.`);
  /** @param {string} className @param {string} ariaLabel @param {string} text @param {Properties<HTMLButtonElement>} more */
  const button = (className, ariaLabel, text, more) =>
    element("button", { className: `quiet small ${className}`, ariaLabel, title: ariaLabel, ...more }, text);
  /** @type {Record<string, () => void>} */
  const keys = { ArrowUp: () => move(list, at, at - 1), ArrowDown: () => move(list, at, at + 1), Delete: remove };
  const handle = button("handle", `Move ${title}: drag it, or press up or down`, "", { onkeydown: (event) => {
    if (!(event.key in keys)) return;
    event.preventDefault();
    keys[event.key]();
  } });
  draggable(handle, String(step.kind), list, (to) => move(list, at, to > at ? to - 1 : to));
  const head = element("header", {}, handle,
    element("div", {}, element("h3", {}, String(step.kind)), element("small", {}, form.about)),
    button("up", `Move ${title} up`, "↑", { onclick: keys.ArrowUp, disabled: at === 0 }),
    button("down", `Move ${title} down`, "↓", { onclick: keys.ArrowDown, disabled: at === all.length - 1 }),
    button("remove", `Remove ${title}`, "✕", { onclick: remove }));
  const [own, shared] = [fieldsOf(form), forms.tables[list]];
  /** @param {Field[]} some */
  const of = (some) => fields(some, step, `${path}.`, changed);
  const body = list === "destination" ? [of([...own, ...shared].sort((a, b) => rank(a) - rank(b)))]
    : [of(own), folded("Only some series", shared.some(({ key }) => key in step), of(shared))];
  return place(path, element("li", { className: "card step" }, head, ...body));
}

/** @param {List} list @param {string} title @param {string} advice */
function chain(list, title, advice) {
  const cards = steps(list).map((step, at, all) => card(list, step, at, all));
  const end = element("li", { className: "end" }, advice);
  return element("section", {}, element("h2", {}, title), element("ol", { id: list, className: "chain" }, ...cards, end));
}

/** @param {Table} next */
function draw(next) {
  plan = next;
  /** @param {...string} keys */
  const own = (...keys) => fields(forms.tables.plan.filter(({ key }) => keys.includes(key)), plan, "", changed);
  /** @param {string} key */
  const table = (key) => {
    const [inner, keep] = subtable(plan, key, changed);
    return place(key, element("div", {}, fields(forms.tables[key], inner, `${key}.`, keep)));
  };
  const hasMore = ["delivery", "seed", "heartbeat"].some((key) => key in plan);
  const naming = own("name");
  if (name) Object.assign(must(naming.querySelector("input")), { value: name, disabled: true });
  find("#forms").replaceChildren(
    element("section", { className: "card" }, naming, element("h2", {}, "Source"), table("source"),
      folded("Where it starts, and more", hasMore, table("delivery"), own("seed", "heartbeat"))),
    chain("stage", "Stages", "Drop a stage here"),
    chain("destination", "Destinations", "Drop a destination here"));
}

for (const list of /** @type {List[]} */ (["stage", "destination"])) {
  for (const [group, kinds] of Map.groupBy(forms[list], (form) => form.group)) {
    const buttons = kinds.map((form) => {
      const button = element("button", { className: "small", value: form.kind, title: form.about }, form.kind);
      button.onclick = () => add(list, form);
      draggable(button, form.kind, list, (at) => add(list, form, at));
      return button;
    });
    find("#palette").append(element("div", {}, element("h2", {}, group), ...buttons));
  }
}

toml.oninput = () => changed({ text: toml.value });

save.onclick = async () => {
  if (save.ariaBusy) return;
  save.ariaBusy = "true";
  try {
    await check();
    const fault = mistake ?? (name || plan.name ? null : { path: "name", cause: "Give the plan a name." });
    if (fault) {
      const holder = show(fault);
      /** @type {HTMLElement | undefined} */ (holder?.querySelector("input, select, textarea") ?? holder)?.focus();
      return tell(fault.cause, true);
    }
    const body = { name: name ?? plan.name, text: toml.value, replaces: revision };
    await api("POST", name ? `/api/v1/plans/${name}` : "/api/v1/plans", body);
    savedText = toml.value;
    location.assign("/plans");
  } catch (error) {
    tell(messageOf(error), true);
  } finally {
    save.ariaBusy = null;
  }
};

addEventListener("beforeunload", (event) => toml.value !== savedText && event.preventDefault());

offerTrials(() => check().then(() => toml.value));

try {
  if (name) ({ text: toml.value, revision } = await api("GET", `/api/v1/plans/${name}/text`));
  savedText = toml.value;
  unchecked = { text: savedText };
  await check();
} catch (error) {
  tell(messageOf(error), true);
}
