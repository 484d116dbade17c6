// Sends changes in order. Each waits in the browser's storage until the lake has it, so a reload loses none.

import { episodeAt, go, post } from "./api.js";
import { button, element, fill } from "./dom.js";

const status = document.querySelector("#saving");
const unsaved = document.querySelector("#unsaved");
const done = [];
const failures = new Map();
let prefix;
let sending = Promise.resolve();
let counter = 0;

export function startSaving(lake) {
  prefix = `tabero-lake ${lake.root} `;
  if (!lake.writable) say("Read-only: verdicts cannot be saved", "warning");
  if (waiting().length) send();
  addEventListener("storage", showFailures);
  return lake;
}

// `episode` has a collection, an id, a revision and its labels, which this updates.
export function save(episode, values, undoable = true) {
  const seen = Object.fromEntries(Object.keys(values).map((name) => [name, episode.labels[name] ?? null]));
  if (Object.keys(values).every((name) => seen[name] === values[name])) return;
  const { collection, id, revision, title } = episode;
  const key = `${prefix}${Date.now()} ${String(counter++).padStart(6, "0")} ${Math.random()}`;
  localStorage.setItem(key, JSON.stringify({ collection, id, revision, title, values, seen }));
  Object.assign(episode.labels, values);
  if (undoable) done.push({ collection, id, revision, title, labels: { ...values }, seen });
  send();
}

export function undo() {
  const last = done.pop();
  if (!last) return say("Nothing to undo", "soft");
  save(last, last.seen, false);
  go(episodeAt({ collection: last.collection, episode_id: last.id }));
}

// The labels that the lake does not have yet, to lay over those that it gave.
export function unsent(collection, id) {
  const own = waiting().filter(([, change]) => change.collection === collection && change.id === id);
  return Object.assign({}, ...own.map(([, change]) => change.values));
}

export function settled() {
  return sending;
}

function waiting() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
  return keys.toSorted().map((key) => [key, JSON.parse(localStorage.getItem(key))]).filter(([, change]) => change);
}

function send() {
  say("Saving…", "soft");
  // One tab at a time, so that no change is sent twice.
  sending = navigator.locks.request(prefix, async () => {
    let last;
    for (const [key, change] of waiting().filter(([each]) => !failures.has(each))) {
      try {
        await post("save", change);
        localStorage.removeItem(key);
        last = change;
      } catch (error) {
        failures.set(key, error);
      }
    }
    showFailures();
    if (last && !waiting().length) say(`Saved ${Object.keys(last.values).join(", ")} of ${last.title}`, "kept");
  });
}

function retry(key, change) {
  if (change) localStorage.setItem(key, JSON.stringify(change));
  failures.clear();
  send();
}

function discard(key) {
  localStorage.removeItem(key);
  showFailures();
  dispatchEvent(new PopStateEvent("popstate"));
}

function showFailures() {
  const failed = waiting().filter(([key]) => failures.has(key));
  if (failed.length) say(`${failed.length} not saved`, "error");
  else if (!waiting().length && !status.matches(".kept, .warning")) say("", "soft");
  fill(
    unsaved,
    failed.slice(0, 3).map(([key, change]) => {
      const error = failures.get(key);
      const what = `Not saved: ${Object.keys(change.values).join(", ")} of ${change.title}: ${error.message}`;
      const again = error.conflict ? button("Save anyway", () => retry(key, { ...change, force: true })) : button("Retry", () => retry(key));
      return element("div.row", {}, element("span.error.grow", {}, what), again, button("Discard", () => discard(key)));
    }),
  );
}

function say(text, className) {
  Object.assign(status, { textContent: text, className });
}
