// The one queue of changes, which all tabs share. A change waits in the browser's storage until the lake has it, and
// none is sent before all earlier ones are saved or discarded. The server takes each once, so any tab may send it again.

import { SILENT_MS, post, redraw } from "./api.js";
import { button } from "./dom.js";
import { notice } from "./notices.js";
import { watchOtherPorts } from "./ports.js";
import { inWords } from "./words.js";

const RETRY_MS = 1000;
const GIVE_UP_MS = 15_000;
const status = document.querySelector("#saving");
// Sends "finished" for each change that is saved or discarded, and "saved" when the last has landed.
export const queue = new EventTarget();
let lake, prefix, outcomeKey, announce;
let sending = null;
let request = null;
let failure = null;

export async function openQueue(opened) {
  lake = opened;
  [prefix, outcomeKey] = [`tabero-lake ${lake.root} `, `tabero-lake-outcome ${lake.root}`];
  announce = await watchOtherPorts(lake.root);
  if (!lake.writable) say("Read-only: verdicts cannot be saved", "warning");
  addEventListener("storage", (event) => (event.key === outcomeKey ? tell(JSON.parse(event.newValue)) : show()));
  addEventListener("beforeunload", (event) => waiting().length && event.preventDefault());
  setInterval(() => waiting().length && !failureOf(waiting()[0])?.answered && send(), RETRY_MS);
  send();
  return lake;
}

// `change` has an episode's collection, id, revision and title, the new `values`, and the values `seen` before.
export function enqueue(change) {
  if (!lake.writable) throw new Error("Nothing was saved: this lake is read-only.");
  // The clock may be set back.
  const time = Math.max(Date.now(), 1 + parseInt(waiting().at(-1)?.key.slice(prefix.length) ?? 0));
  const key = `${prefix}${time} ${Math.random()}`;
  localStorage.setItem(key, JSON.stringify(change));
  send();
  return key;
}

export function waiting() {
  // Another lake's root may begin with this one's.
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix) && /^\d{13} [\d. e-]+$/.test(key.slice(prefix.length)));
  return keys.toSorted().map((key) => ({ ...JSON.parse(localStorage.getItem(key)), key })).filter((change) => change.values);
}

// Ends when the queue is empty, stuck or slow.
export const settled = () => Promise.race([sending, new Promise((resolve) => setTimeout(resolve, RETRY_MS))]);

const failureOf = (change) => (change && failure?.change.key === change.key ? failure : null);

function send() {
  sending ??= sendAll().finally(() => (sending = null));
  show();
}

async function sendAll() {
  for (let change; (change = waiting()[0]); ) {
    const abort = (request = new AbortController());
    const warn = () => {
      failure = { change, message: "the server is silent" };
      show();
    };
    const timers = [setTimeout(warn, SILENT_MS), setTimeout(() => abort.abort(), GIVE_UP_MS)];
    // oxlint-disable-next-line no-await-in-loop
    const { conflict, error } = await post("save", change, abort.signal).catch((problem) => ({ error: problem }));
    timers.forEach(clearTimeout);
    if (conflict) failure = { change, answered: true, conflict, message: explain(change, conflict) };
    else if (error) failure = { change, answered: error.answered, message: abort.signal.aborted ? "the server is silent" : error.message };
    if (conflict || error) return show();
    finish(change, "Saved");
  }
}

function explain({ revision }, conflict) {
  if (revision !== conflict.revision) return "the episode was ingested again since it was shown";
  return `it was changed elsewhere (${inWords(conflict.seen)})`;
}

function finish(change, verb) {
  // Another tab may have been quicker.
  if (localStorage.getItem(change.key) === null) return show();
  localStorage.removeItem(change.key);
  localStorage.setItem(outcomeKey, JSON.stringify({ change, verb }));
  tell({ change, verb });
}

function tell(outcome) {
  if (!outcome) return;
  const { change, verb } = outcome;
  const colour = verb === "Saved" && { true: "kept", false: "rejected" }[change.values.keep];
  say(`${verb}: ${change.title} ${inWords(change.values)}`, colour || "soft");
  show();
  queue.dispatchEvent(new CustomEvent("finished", { detail: { change, saved: verb === "Saved" } }));
  if (verb !== "Saved") redraw();
  else if (!waiting().length) queue.dispatchEvent(new Event("saved"));
}

// Only what the prompt named is overwritten. If the label has changed yet again, the page asks again.
function overwrite() {
  const { change, conflict } = failure;
  if (localStorage.getItem(change.key) !== null) localStorage.setItem(change.key, JSON.stringify({ ...change, ...conflict }));
  retry();
}

async function retry() {
  request?.abort();
  await sending;
  send();
}

function discard() {
  finish(failure.change, "Discarded");
  send();
}

function show() {
  const changes = waiting();
  const [first] = changes;
  const failed = failureOf(first);
  announce(changes.length);
  if (first) say(failed ? `${changes.length} not saved` : "Saving…", failed ? "error pending" : "soft pending");
  else if (status.matches(".pending")) say("", "soft");
  if (!failed) return notice("unsaved");
  const behind = changes.length > 1 ? ` ${changes.length - 1} more wait behind it.` : "";
  notice(
    "unsaved",
    `Not saved: ${first.title} ${inWords(first.values)}, since ${failed.message}.${behind}`,
    failed.conflict ? button("Save anyway", overwrite) : button("Retry", retry),
    // Without an answer the lake may have it already, so only an undo can take it back.
    failed.answered && button("Discard", discard),
  );
}

function say(text, className) {
  Object.assign(status, { textContent: text, title: text, className });
}
