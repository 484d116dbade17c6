// The one owner of the keyboard. A key goes to the help, else to the box in focus, else to an open menu, else to the
// view on screen. No key is kept for later: one that cannot be meant for what is on screen is ignored, aloud.

import { element, fill } from "./dom.js";
import { KEYS } from "./keys.js";
import { notice } from "./notices.js";

const BOXES = "textarea, select, input:not([type=range], [type=checkbox])";
// Nobody has judged a picture sooner than this.
const GLANCE_MS = 200;
// A key that follows an ignored one within this time belongs to the same burst.
const PAUSE_MS = 1000;
const help = document.querySelector("#help");
const boxes = new WeakMap();
let view = { actions: {}, loading: true };
// "burst" lasts until a pause. "text" follows a key that should have opened a box, and lasts until Enter or Esc.
let ignoring = null;
let pause;

// `actions` maps keys to functions. Labels can change only once the promise `visible` is kept.
export function handKeysTo(actions, visible) {
  const own = (view = { actions, loading: !visible });
  notice("refused");
  visible?.then(() =>
    setTimeout(() => {
      own.seen = true;
      if (own === view) ignore(ignoring);
    }, GLANCE_MS),
  );
  ignore(ignoring);
}

// Enter calls `enter`, and Esc calls `cancel`. Both give the keys back to the view, unless `enter` throws.
export function textBox(box, enter, cancel) {
  boxes.set(box, { enter, cancel });
  return box;
}

// A box whose text counts only after Enter. Until then it holds a draft, past which no key labels or leaves.
export function draftBox(box, accept) {
  let accepted = box.value;
  const mark = () => box.classList.toggle("draft", box.value !== accepted);
  const enter = () => {
    accept(box.value, box.value !== accepted);
    accepted = box.value;
    mark();
  };
  const cancel = () => {
    box.value = accepted;
    mark();
  };
  box.addEventListener("input", mark);
  return textBox(box, enter, cancel);
}

export const draft = () => document.querySelector(".draft");

// A click on it passes the same checks as its key.
export function keyButton(label, key, properties = {}) {
  const onclick = (event) => (event.detail > 1 && KEYS[key].writes) || press(key, event);
  return element("button", { type: "button", onclick, ...properties }, label, " ", element("kbd", {}, KEYS[key].cap ?? key));
}

// Runs an action of the user's, and tells why if it fails.
export function attempt(action) {
  notice("refused");
  try {
    action();
  } catch (error) {
    notice("refused", error.message);
  }
}

function ignore(state, why) {
  ignoring = state;
  clearTimeout(pause);
  if (state === "burst" && view.seen) pause = setTimeout(() => ignore(null), PAUSE_MS);
  if (why) notice("ignored", why);
  document.body.dataset.keys = view.seen && !state ? "ready" : "waiting";
}

function endText() {
  ignore(null);
  notice("ignored", "Your text was ignored, and nothing was saved.");
}

function press(key, event) {
  const { writes, types, leaves } = KEYS[key];
  const early = view.loading || (writes && !view.seen);
  const cause = early ? "the page was still loading" : "it came right after an ignored key";
  if (types && (early || ignoring)) return ignore("text", `Your text is ignored: ${cause}. Press Enter or Esc, then ${key} again.`);
  if (writes && (early || ignoring)) return ignore("burst", `Nothing was saved for ${key}: ${cause}. Look, then press it again.`);
  // The notice outlasts the pause, since the user may have been watching the pictures.
  if (ignoring) ignore(ignoring);
  else if (!view.loading) notice("ignored");
  attempt(() => {
    const box = !view.loading && (writes || leaves) && draft();
    if (!box) return view.actions[key]?.(event);
    box.focus();
    throw new Error(`${box.ariaLabel}: press Enter to use what you typed, or Esc to cancel it.`);
  });
}

function inBox(box, event) {
  const own = boxes.get(box);
  const action = { Enter: !event.shiftKey && own?.enter, Escape: own?.cancel ?? closeMenu }[event.key];
  if (!action) return;
  event.preventDefault();
  if (event.repeat) return;
  attempt(() => {
    action();
    box.blur();
  });
}

function closeMenu() {
  return document.querySelector(".menu[open]")?.toggleAttribute("open") === false;
}

function onKey(event) {
  // Picking from a box's suggestions sends an event without a key.
  if (!event.key || event.ctrlKey || event.metaKey || event.altKey || event.isComposing || help.open) return;
  if (event.target.matches(BOXES)) return inBox(event.target, event);
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (ignoring === "text") {
    if (key === "Enter" || key === "Escape") endText();
    if (key.length === 1 || key === "Enter") event.preventDefault();
    return;
  }
  if (key === "Escape" && closeMenu()) return;
  const control = { Enter: "a, button, summary", " ": "summary, [type=checkbox]" }[key];
  if (control && event.target.matches(control) && !event.repeat) return;
  if (key === "?") return help.showModal();
  if (!(view.loading ? KEYS : view.actions)[key]) {
    // Text that was meant for a box has letters that are keys, too.
    if (key.length === 1) ignore("burst", `${key} is no key here, so labels stay as they are until you pause. ? lists the keys.`);
    return;
  }
  event.preventDefault();
  if (!event.repeat || KEYS[key].repeats) press(key, event);
}

fill(
  help.querySelector("dl"),
  Object.entries(KEYS).map(([key, { cap, help: text }]) => [element("dt", {}, element("kbd", {}, cap ?? key)), element("dd", {}, text)]),
);
document.querySelector("#keys").addEventListener("click", () => help.showModal());
addEventListener("keydown", onKey);
addEventListener("pointerdown", (event) => {
  // Clicks on a view that is on its way out are a burst too, and the next may meet the new view's Keep.
  if (view.loading && !event.target.closest("header, #notices")) ignore(ignoring ?? "burst");
  else if (ignoring === "text" && view.seen) endText();
  if (!event.target.closest(".menu")) closeMenu();
});
addEventListener("beforeunload", (event) => draft()?.matches("textarea") && event.preventDefault());
