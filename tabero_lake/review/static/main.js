// Shows the view that the address names, and passes the keys on to it.

import { LIST, address, get, go, link } from "./api.js";
import { element, fill } from "./dom.js";
import { showEpisode } from "./episode.js";
import { showList } from "./list.js";
import { startSaving, undo } from "./saving.js";

const main = document.querySelector("main");
const help = document.querySelector("#help");
const home = document.querySelector("#home");
let leaving = new AbortController();
let keys = {};
let lake;

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  // Until the next view is there, a key must not act on the last one.
  keys = {};
  home.href = link(LIST);
  try {
    lake ??= await get("lake").then(startSaving);
    keys = await (address().id ? showEpisode : showList)(main, signal, lake);
  } catch (error) {
    if (signal.aborted) return;
    const back = element("a", { href: "./" }, "Back to the list");
    fill(main, element("div.card.notice", {}, element("p.error", {}, error.message), back));
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || help.open) return;
  if (event.target.matches("textarea, select, input:not([type=range])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = { "?": () => help.showModal(), u: undo, Escape: () => go(LIST), ...keys }[key];
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not pass a verdict on episodes that were never seen.
  if (!event.repeat || key.startsWith("Arrow")) action(event);
}

document.querySelector("#keys").addEventListener("click", () => help.showModal());
addEventListener("keydown", onKey);
addEventListener("popstate", show);
show();
