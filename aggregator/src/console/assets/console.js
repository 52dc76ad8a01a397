// What every page can do. A page's own script imports from "./console.js".
//
// Most pages need no script of their own, only these attributes:
//   <form data-api="POST /api/v1/…">    sends its filled fields as a JSON object, then refreshes the page
//   <button data-api="DELETE /api/…">   the same, with the JSON in data-body if there is any
//     data-confirm="…"                  asks first
//     data-done="…"                     says this afterwards
//     data-then="/page"                 goes there afterwards
//   <button data-opens="ID">            opens that <dialog>, and fills its form from the JSON in data-fill
//   <button data-closes>                closes its dialog
//   <form data-instant>                 is submitted whenever a choice in it changes
//   <div id="…" data-live>              is fetched again every few seconds, and after each call

const REFRESH_EVERY = 5000;

/**
 * Calls the API. A Blob goes as it is and any other body as JSON. A refusal throws, with its `status`.
 * @template {string} Path
 * @param {string} method @param {Path} path @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<Answer<Path>>}
 */
export async function api(method, path, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = isJson ? { "Content-Type": "application/json" } : undefined;
  const response = await fetch(path, { method, headers, signal, body: isJson ? JSON.stringify(body) : body })
    .catch((error) => { throw signal?.aborted ? error : new Error("The aggregator cannot be reached."); });
  const text = await response.text();
  if (response.status === 401 && location.pathname !== "/login") location.reload();
  const answer = /^application\/json(;|$)/.test(response.headers.get("Content-Type") ?? "") ? JSON.parse(text) : text;
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error ?? response.statusText), { status: response.status });
}

/**
 * For what the page is sure to have.
 * @template T
 * @param {T} value
 */
export function must(value) {
  if (value === null || value === undefined) throw new Error("A part of this page is missing.");
  return value;
}

/**
 * An element that the page is sure to have. It is an HTMLElement, unless `kind` names another class.
 * @template {Element} [E=HTMLElement]
 * @param {string} css @param {new () => E} [kind]
 * @returns {NoInfer<E>}
 */
export function find(css, kind) {
  const found = document.querySelector(css);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`This page has no ${css} of the right kind.`);
  return /** @type {E} */ (found);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Makes an element. Strings among the children are always text.
 * @template {keyof Tags} Tag
 * @param {Tag} tag @param {Properties<Tags[Tag]>} properties @param {...Child} children
 * @returns {Tags[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Shows a short message, which a screen reader reads out.
 * @param {string} message
 */
export function tell(message, isError = false) {
  const toast = element("p", { className: isError ? "toast critical" : "toast" }, message);
  find("#toasts").append(toast);
  setTimeout(() => toast.remove(), isError ? 10000 : 4000);
}

let lastRefresh = 0;

/** Fetches the page again and swaps its live parts. Unless `force`d, it spares one that is in use. */
export async function refresh(force = true) {
  const turn = ++lastRefresh;
  const response = await fetch(location.href).catch(() => null);
  if (response?.redirected) return location.reload();
  const text = response?.ok ? await response.text().catch(() => null) : null;
  if (turn !== lastRefresh) return;
  find("#stale").hidden = text !== null;
  if (text === null) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next && !next.isEqualNode(part) && (force || !isInUse(part))) swap(part, next);
  }
  document.dispatchEvent(new Event("refreshed"));
}

/** @param {Element} part */
function isInUse(part) {
  const selection = must(getSelection());
  return (!selection.isCollapsed && selection.containsNode(part, true))
    || part.querySelector(":active, dialog[open], :is(input, select, textarea):focus") !== null;
}

/**
 * The focus stays on the same link or button, or else near it.
 * @param {Element} part @param {HTMLElement} next
 */
function swap(part, next) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceWith(next);
  if (!focused) return;
  const twin = [...next.querySelectorAll(focused.localName)].find((one) => one.isEqualNode(focused));
  /** @type {HTMLElement | SVGElement} */ (twin ?? Object.assign(next, { tabIndex: -1 })).focus({ preventScroll: true });
}

/** @param {HTMLElement} source @param {object | undefined} body @param {HTMLElement} button */
async function call(source, body, button) {
  const { api: target, confirm: question, done, then } = source.dataset;
  if (button.ariaBusy || (question && !confirm(question))) return;
  const problem = source.querySelector(".problem");
  button.ariaBusy = "true";
  try {
    const [method, path] = must(target).split(" ");
    await api(method, path, body);
    problem?.replaceChildren();
    source.closest("dialog")?.close();
    if (then) return location.assign(then);
    if (!document.querySelector("[data-live]")) return location.reload();
    await refresh();
    if (done) tell(done);
  } catch (error) {
    if (problem) problem.replaceChildren(messageOf(error));
    else tell(messageOf(error), true);
  } finally {
    button.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.dataset.api)) return;
  event.preventDefault();
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  call(form, Object.fromEntries(filled), event.submitter ?? form);
});

// An address is easier to read and to pass on without its empty parameters.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!(target instanceof Element && target.matches("[action]:not([method])"))) return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

document.addEventListener("change", ({ target }) => {
  const isChoice = target instanceof Element && target.matches("form[data-instant] :is(select, [type=checkbox], [type=radio])");
  if (isChoice) must(target.closest("form")).requestSubmit();
});

document.addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("button");
  if (!button) return;
  const { api: target, body, opens, fill, closes } = button.dataset;
  if (target) call(button, body && JSON.parse(body), button);
  if (closes !== undefined) must(button.closest("dialog")).close();
  if (opens) {
    const dialog = find(`#${opens}`, HTMLDialogElement);
    const form = dialog.querySelector("form");
    form?.reset();
    dialog.querySelector(".problem")?.replaceChildren();
    for (const [name, value] of Object.entries(JSON.parse(fill ?? "{}"))) Object.assign(must(form?.elements.namedItem(name)), { value });
    dialog.showModal();
  }
});

async function keepFresh() {
  if (!document.hidden && document.querySelector("[data-live]")) await refresh(false);
  setTimeout(keepFresh, REFRESH_EVERY);
}
setTimeout(keepFresh, REFRESH_EVERY);

// Pages are drawn in the zone that this cookie names.
const zone = `wattmesh_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
const hasZone = () => document.cookie.split("; ").includes(zone);
if (!hasZone()) {
  document.cookie = `${zone}; Path=/; Max-Age=31536000; SameSite=Lax`;
  if (hasZone() && location.pathname !== "/login") location.reload();
}
