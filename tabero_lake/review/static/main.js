// Shows the view that the address names, and hands the keys to it.

import { LIST, address, get, go, link, redraw, watched } from "./api.js";
import { button, element, fill } from "./dom.js";
import { showEpisode } from "./episode.js";
import { draft, handKeysTo } from "./keyboard.js";
import { undo } from "./labels.js";
import { showList } from "./list.js";
import { notice } from "./notices.js";
import { openQueue } from "./queue.js";

const main = document.querySelector("main");
const everywhere = { u: undo, Escape: () => go(LIST) };
let leaving = new AbortController();
let lake;

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  warnOfLostDraft();
  handKeysTo(everywhere);
  main.inert = true;
  document.querySelector("#home").href = link(LIST);
  const { keys, visible } = await watched(draw(signal), signal).catch((error) => signal.aborted || showTrouble(error));
  if (signal.aborted) return;
  main.inert = false;
  main.querySelector("[aria-invalid=true]")?.focus();
  handKeysTo({ ...everywhere, ...keys }, visible ?? Promise.resolve());
}

// A view fills `main`. It gives its `keys`, and may promise when it is `visible`.
async function draw(signal) {
  lake ??= await get("lake", {}, signal).then(openQueue);
  return (address().id ? showEpisode : showList)(main, signal, lake);
}

function showTrouble(error) {
  const ways = element("div.row", {}, button("Try again", redraw), element("a", { href: "./" }, "Back to the list"));
  fill(document.querySelector("#crumb"));
  fill(main, element("div.card.notice", {}, element("p.error", {}, error.message), ways));
  return {};
}

// Keys cannot leave a draft behind, but a link or the browser's Back can.
function warnOfLostDraft() {
  const box = draft();
  box?.classList.remove("draft");
  if (box?.matches("textarea")) notice("lost", `${box.ariaLabel} not saved, since Enter was not pressed: ${box.value}`, button("Dismiss", () => notice("lost")));
}

// Links stay in this document, which holds the undo history and the matches.
addEventListener("click", (event) => {
  const target = event.target.closest("a[href]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", target.href);
  redraw();
});
addEventListener("popstate", show);
show();
