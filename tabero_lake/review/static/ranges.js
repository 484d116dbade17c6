// Marking a range of frames, labelling it, and finding more like it.

import { address, episodeAt, link, post, remember, titleOf } from "./api.js";
import { button, element, fill } from "./dom.js";
import { save } from "./saving.js";

const PREFIX = "range_";
const SEARCHED = ["signal.marker_displacement", "signal.joints", "signal.ee_position", "signal.action"];
let lastName = "";

export function ranges(episode, names, player) {
  const count = player.frames.count;
  let mark = address().mark?.split(":").map(Number) ?? null;
  const marked = element("span.soft.grow", { id: "mark" });
  const labelled = element("div", { id: "ranges" });
  const matches = element("div", { id: "matches" });
  const name = element("input.grow", { id: "range-name", placeholder: "Name it (a), as in grasp", value: lastName, ariaLabel: "Name of the range" });
  const on = element("select.grow", { ariaLabel: "Search on" }, names.map((each) => new Option(each, each)));
  on.value = SEARCHED.find((each) => names.includes(each)) ?? names[0];
  const more = button("Find", search, {}, "m");

  const held = (label) => JSON.parse(episode.labels[label] ?? "[]");
  const all = () =>
    Object.keys(episode.labels)
      .filter((label) => label.startsWith(PREFIX))
      .flatMap((label) => held(label).map(([start, stop]) => ({ label, start, stop, colour: "range" })));

  function setMark(value) {
    mark = value;
    remember({ mark: mark?.join(":") });
    refresh();
  }

  // Written as the lake writes it, with overlapping ranges joined, so that the two can be compared as text.
  function store(label, pairs) {
    const joined = [];
    for (const [start, stop] of pairs.toSorted((a, b) => a[0] - b[0])) {
      if (joined.length && start < joined.at(-1)[1]) joined.at(-1)[1] = Math.max(stop, joined.at(-1)[1]);
      else joined.push([start, stop]);
    }
    save(episode, { [label]: joined.length ? JSON.stringify(joined).replaceAll(",", ", ") : null });
    refresh();
  }

  function remove(range) {
    if (range) store(range.label, held(range.label).filter(([start]) => start !== range.start));
  }

  function add() {
    lastName = name.value.trim().toLowerCase().replaceAll(/[\s-]+/g, "_");
    name.setCustomValidity(!mark ? "Mark frames first, with i and o" : /^[\p{L}\p{N}_]{1,58}$/u.test(lastName) ? "" : "Use letters, digits and _");
    if (!name.reportValidity()) return;
    const label = Object.keys(episode.labels).find((each) => each.toLowerCase() === PREFIX + lastName) ?? PREFIX + lastName;
    store(label, [...held(label), mark]);
    setMark(null);
    name.blur();
  }

  async function search() {
    if (!mark) return fill(matches, element("p.soft", {}, "Mark frames first, with i and o."));
    fill(matches, element("p.soft", {}, "Searching…"));
    try {
      const { collection, id } = episode;
      const found = await post("similar", { collection, id, name: on.value, start: mark[0], stop: mark[1] });
      fill(matches, found.length ? found.map(match) : element("p.soft", {}, "No other episode can match."));
    } catch (error) {
      fill(matches, element("p.error", {}, error.message));
    }
  }

  function refresh() {
    marked.textContent = mark ? `${mark[0]} to ${mark[1] - 1}` : "none marked";
    const line = (range) => {
      const text = `${range.label.slice(PREFIX.length)}: ${range.start} to ${range.stop - 1}`;
      const pick = () => {
        player.seek(range.start);
        setMark([range.start, range.stop]);
      };
      return element("div.row", {}, button(text, pick, { className: "link grow" }), button("×", () => remove(range), { className: "bare", ariaLabel: "Remove" }));
    };
    fill(labelled, all().map(line));
    player.dispatchEvent(new Event("change"));
  }

  const here = () => (player.playing ? (player.frame ?? 0) : Math.floor(player.wanted));
  // Shortest first, since the range that made a stretch covers all of it.
  const underCursor = () => all().filter(({ start, stop }) => start <= here() && here() < stop).toSorted((a, b) => a.stop - a.start - (b.stop - b.start));
  const markIn = () => setMark([here(), mark?.[1] > here() ? mark[1] : count]);
  const markOut = () => setMark([mark?.[0] <= here() ? mark[0] : 0, here() + 1]);
  name.addEventListener("keydown", (event) => event.key === "Enter" && add());
  name.addEventListener("input", () => name.setCustomValidity(""));
  refresh();
  const marks = element("div.row", {}, button("In", markIn, {}, "i"), button("Out", markOut, {}, "o"), marked);
  const naming = element("div.row", {}, name, button("Add", add));
  return {
    node: element("div.card", {}, element("h2", {}, "Frame ranges"), marks, naming, labelled, element("div.row", {}, on, more), matches),
    spans: () => [...all(), ...(mark ? [{ start: mark[0], stop: mark[1], colour: "mark" }] : [])],
    keys: {
      i: markIn,
      o: markOut,
      a: () => (name.focus(), name.select()),
      m: search,
      x: () => remove(underCursor()[0]),
    },
  };
}

function match(row) {
  const href = link(episodeAt(row, { frame: row.start, mark: `${row.start}:${row.stop}` }));
  const text = `${titleOf(row.collection, row.episode_index, row.episode_id)}: ${row.start} to ${row.stop - 1}`;
  return element("div.row", {}, element("a.grow", { href }, text), element("span.soft", { title: "cost" }, row.cost.toPrecision(3)));
}
