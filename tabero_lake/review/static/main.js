// Shows the view that the address names, and passes the keys on to it.

import { LIST, address, get, go, link } from "./api.js";
import { element, fill } from "./dom.js";
import { showEpisode } from "./episode.js";
import { showList } from "./list.js";
import { startSaving, undo } from "./saving.js";

const TYPED = "textarea, select, input:not([type=range])";
const main = document.querySelector("main");
const help = document.querySelector("#help");
const home = document.querySelector("#home");
let leaving = new AbortController();
let keys = null;
// Keys that were pressed while a view was loading. They belong to that view, and may be the text of a note.
const early = [];
let lake;

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  keys = null;
  main.inert = true;
  home.href = link(LIST);
  try {
    lake ??= await get("lake").then(startSaving);
    const own = await (address().id ? showEpisode : showList)(main, signal, lake);
    if (!signal.aborted) keys = own;
  } catch (error) {
    if (signal.aborted) return;
    keys = {};
    early.length = 0;
    const back = element("a", { href: "./" }, "Back to the list");
    fill(main, element("div.card.notice", {}, element("p.error", {}, error.message), back));
  }
  if (signal.aborted) return;
  main.inert = false;
  main.querySelector("[aria-invalid=true]")?.focus();
  // A key may open yet another view, which then gets the rest.
  for (const event of early.splice(0)) replay(event);
}

function replay(event) {
  const box = document.activeElement;
  if (!keys) early.push(event);
  else if (!box.matches(TYPED)) act(event);
  else if (event.key.length === 1) box.setRangeText(event.key, box.selectionStart, box.selectionEnd, "end");
  else if (event.key === "Backspace") box.value = box.value.slice(0, -1);
  else if (event.key === "Escape") box.blur();
  else box.dispatchEvent(new KeyboardEvent("keydown", { key: event.key }));
}

function isOurs(event) {
  return !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing || help.open);
}

function keepForLater(event) {
  if (isOurs(event) && !keys && !event.repeat) early.push(event);
}

function onKey(event) {
  if (!isOurs(event) || !keys) return;
  if (event.target.matches(TYPED)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  act(event);
}

function act(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = { "?": () => help.showModal(), u: undo, Escape: () => go(LIST), ...keys }[key];
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not pass a verdict on episodes that were never seen.
  if (!event.repeat || key.startsWith("Arrow")) action(event);
}

document.querySelector("#keys").addEventListener("click", () => help.showModal());
// Before the boxes' own listeners, so that the Enter which starts a load is not replayed after it.
addEventListener("keydown", keepForLater, { capture: true });
addEventListener("keydown", onKey);
addEventListener("popstate", show);
show();
