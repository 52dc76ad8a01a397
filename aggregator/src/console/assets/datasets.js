// Uploads files, starts a replay, and keeps up with one that runs.

import { api, element, find, messageOf, must, refresh } from "./console.js";

/**
 * Only this older interface tells how much has been sent.
 * @param {File} file @param {HTMLProgressElement} bar @param {AbortSignal} signal
 * @returns {Promise<Dataset>}
 */
function send(file, bar, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `/api/v1/datasets?${new URLSearchParams({ name: file.name })}`);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded }) => { bar.value = loaded; };
    request.onloadend = () => {
      if (request.status === 200) resolve(request.response);
      else reject(new Error(request.response?.error ?? "The upload was cut short."));
    };
    signal.onabort = () => request.abort();
    request.send(file);
  });
}

/**
 * The dataset, unless it was refused or given up.
 * @param {File} file @param {DOMStringMap} limits
 */
async function upload(file, { most, mostText }) {
  const [bar, stop] = [element("progress", { max: file.size, value: 0, ariaLabel: "Sent" }), new AbortController()];
  const button = element("button", { className: "small", onclick: () => { stop.abort(); row.remove(); } }, "Cancel");
  const row = element("div", { className: "card upload" }, element("b", {}, file.name), bar, button);
  find("#uploads").append(row);
  try {
    if (file.size > Number(most)) throw new Error(`A dataset is at most ${mostText}; gzip makes one smaller.`);
    const dataset = await send(file, bar, stop.signal);
    row.remove();
    return dataset;
  } catch (error) {
    bar.replaceWith(element("span", { className: "problem", role: "alert" }, messageOf(error)));
    button.textContent = "Dismiss";
  }
}

const drop = document.getElementById("drop");
if (drop) {
  const input = must(drop.querySelector("input"));
  /** @param {File[]} files */
  const take = async (files) => {
    for (const file of files) {
      const dataset = await upload(file, input.dataset);
      const isAlone = files.length === 1 && !document.querySelector(".upload progress");
      if (dataset && isAlone) return location.assign(`/datasets/${dataset.id}`);
      await refresh();
    }
  };
  input.onchange = () => {
    take([...must(input.files)]);
    input.value = "";
  };
  // A file that misses its target would take the page's place.
  document.ondragover = (event) => {
    event.preventDefault();
    drop.classList.add("over");
  };
  document.ondragleave = () => drop.classList.remove("over");
  document.ondrop = (event) => {
    event.preventDefault();
    drop.classList.remove("over");
    take([...must(event.dataTransfer).files]);
  };
}

document.getElementById("replay")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = find("#replay", HTMLFormElement);
  const filled = /** @type {HTMLInputElement[]} */ ([...form.elements]).filter(({ name, value }) => name && value !== "");
  const settings = filled.map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]);
  try {
    await api("POST", `/api/v1/datasets/${form.dataset.dataset}/replay`, Object.fromEntries(settings));
    location.assign("/datasets");
  } catch (error) {
    find("#replay .problem").replaceChildren(messageOf(error));
  }
});

document.getElementById("zones")?.append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));

async function followReplays() {
  if (!document.hidden && document.querySelector("#datasets progress")) await refresh(false);
  setTimeout(followReplays, 1000);
}
setTimeout(followReplays, 300);
