// Finding more like the marked range. The matches stay while they are opened one by one.

import { address, episodeAt, go, link, post, titleOf } from "./api.js";
import { element, fill } from "./dom.js";
import { keyButton } from "./keyboard.js";
import { picker } from "./picker.js";
import { marked } from "./ranges.js";
import { framesInWords } from "./words.js";

const SEARCHED = ["signal.marker_displacement", "signal.joints", "signal.ee_position", "signal.action"];
const list = element("div", { id: "matches" });
let latest = { found: [] };
let chosen;

export function matches({ data: { names: all, streams, frames }, labels: { episode } }) {
  // A search needs a row for each frame.
  const names = all.filter((each) => !streams.includes(each));
  const name = () => [chosen, ...SEARCHED].find((each) => names.includes(each)) ?? names[0];
  const on = element("p.soft", { id: "searched" }, name());
  const choose = (each) => {
    chosen = each;
    fill(on, each);
  };

  function search() {
    const mark = marked(frames);
    if (!mark) throw new Error("Mark frames first, with i and o.");
    const own = (latest = { found: [], text: "Searching…" });
    const like = `${episode.title}: ${framesInWords(mark.start, mark.stop)}`;
    post("similar", { ...episode, ...mark, name: name(), where: address().where })
      .then((found) => Object.assign(own, { found, text: `Like ${like}` }))
      .catch((error) => Object.assign(own, { text: error.message, failed: true }))
      .then(refresh);
    refresh();
  }

  function next() {
    const row = latest.found[latest.found.findIndex(isOpen) + 1];
    if (!row) throw new Error("There is no further match.");
    go(placeOf(row));
  }

  refresh();
  const tools = element("div.row", {}, picker("Search on…", names, choose), keyButton("Find", "m"));
  return { node: names.length > 0 && element("div.card", {}, element("h2", {}, "More like the mark"), tools, on, list), keys: { m: search, j: next } };
}

const isOpen = (row) => row.collection === address().collection && row.episode_id === address().id;
const placeOf = (row) => episodeAt(row, { frame: row.start, mark: `${row.start}:${row.stop}` });

function refresh() {
  const line = (row) => {
    const text = `${titleOf(row.collection, row.episode_index, row.episode_id)}: ${framesInWords(row.start, row.stop)}`;
    const target = element("a.grow", { href: link(placeOf(row)), ariaCurrent: isOpen(row) }, text);
    return element("div.row", {}, target, element("span.soft", { title: "cost" }, row.cost.toPrecision(3)));
  };
  fill(list, element("p", { className: latest.failed ? "error" : "soft" }, latest.text), latest.found.map(line));
}
