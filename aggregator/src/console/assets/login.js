import { api, find, messageOf } from "./console.js";

const form = find("#login");
const input = find("#login [name=token]", HTMLInputElement);

/** A link to this page may lead on within the console, and nowhere else. */
function goOn() {
  const next = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  location.replace(next?.origin === location.origin ? next.href : "/");
}

/** @param {string} token */
async function logIn(token) {
  try {
    await api("POST", "/api/v1/session", { token: token.trim() });
    goOn();
  } catch (error) {
    const isWrong = error instanceof Error && "status" in error && error.status === 401;
    const cause = isWrong ? "That token is wrong, or has been revoked." : messageOf(error);
    find("#login .problem").replaceChildren(cause);
    input.select();
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(input.value);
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
