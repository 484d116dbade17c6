// An episode's labels as the user sees them: the lake's, and over them what still waits in the queue. And undo.

import { episodeAt, go } from "./api.js";
import { enqueue, queue, waiting } from "./queue.js";

let done = [];
// After "Save anyway", an undo brings back what was overwritten. What was discarded has nothing to undo.
queue.addEventListener("finished", ({ detail: { change, saved } }) => {
  done = done.flatMap((each) => (each.key === change.key ? (saved ? [change] : []) : [each]));
});

// Sends "change".
export class Labels extends EventTarget {
  // `episode` has a collection, an id, a revision and a title.
  constructor(episode, values) {
    super();
    Object.assign(this, { episode, values });
  }

  // Also a value that the page shows already is sent, since the lake may have another by now.
  set(values) {
    const seen = Object.fromEntries(Object.keys(values).map((name) => [name, this.values[name] ?? null]));
    const change = { ...this.episode, values, seen };
    done.push({ ...change, key: enqueue(change) });
    Object.assign(this.values, values);
    this.dispatchEvent(new Event("change"));
  }
}

export function undo() {
  const last = done.at(-1);
  if (!last) throw new Error("Nothing to undo.");
  enqueue({ ...last, values: last.seen, seen: last.values });
  done.pop();
  go(episodeAt({ collection: last.collection, episode_id: last.id }));
}

export function unsent(collection, id) {
  const own = waiting().filter((change) => change.collection === collection && change.id === id);
  return Object.assign({}, ...own.map((change) => change.values));
}
