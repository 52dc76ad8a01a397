import { api } from "./console.js";

const form = document.getElementById("login");

/** A link to this page may lead on within the console, and nowhere else. */
function goOn() {
  const next = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  location.replace(next?.origin === location.origin ? next.href : "/");
}

async function logIn(token) {
  try {
    await api("POST", "/api/v1/session", { token: token.trim() });
    goOn();
  } catch (error) {
    const cause = error.status === 401 ? "That token is wrong, or has been revoked." : error.message;
    form.querySelector(".problem").replaceChildren(cause);
    form.elements.token.select();
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(form.elements.token.value);
});

// A link may bring a token after its "#", which a browser sends to no server.
const token = new URLSearchParams(location.hash.slice(1)).get("token");
if (token) {
  history.replaceState(null, "", location.pathname + location.search);
  logIn(token);
} else if (location.search) {
  // A link from another site comes here even with a session, since the browser kept the cookie back.
  api("GET", "/api/v1/session").then(goOn, () => {});
}
