// Counts that are watched should move.

import { refresh } from "./console.js";

async function follow() {
  if (!document.hidden && document.querySelector(".plan :is(.good, .critical)")) await refresh(false);
  setTimeout(follow, 1000);
}
setTimeout(follow, 1000);
