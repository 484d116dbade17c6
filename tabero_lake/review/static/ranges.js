// Marking a range of frames, and labelling it.

import { address, remember } from "./api.js";
import { button, element, fill } from "./dom.js";
import { attempt, keyButton, textBox } from "./keyboard.js";
import { RANGE, framesInWords } from "./words.js";

// It carries over from one episode to the next.
let lastName = "";

// The marked frames, as a start and a stop. They are part of the address.
export function marked(count) {
  const [, start, stop] = (address().mark?.match(/^(\d+):(\d+)$/) ?? []).map(Number);
  return start < stop && stop <= count ? { start, stop } : null;
}

export function ranges({ labels, player }) {
  const { count } = player.frames;
  let mark = marked(count);
  // The stored range that was clicked. A mark that overlaps it takes its place.
  let picked = null;
  const markText = element("span.soft.grow", { id: "mark" });
  const drop = button("×", () => setMark(null), { className: "bare", ariaLabel: "Drop the mark", title: "Drop the mark (d)" });
  const stored = element("div", { id: "ranges" });
  const name = element("input.grow", { id: "range-name", placeholder: "Name it (a), as in grasp", value: lastName, ariaLabel: "Name of the range" });
  const adding = button("Add", (event) => event.detail > 1 || attempt(add));

  const held = (label) => JSON.parse(labels.values[label] ?? "[]").map(([start, stop]) => ({ label, start, stop, colour: "range" }));
  const all = () => Object.keys(labels.values).filter((label) => label.startsWith(RANGE)).flatMap(held);
  const others = (label, range) => held(label).filter(({ start }) => start !== range?.start);
  const remove = (range) => range && store(range.label, others(range.label, range));
  const typed = () => name.value.trim().toLowerCase().replaceAll(/[\s-]+/g, "_");
  const named = () => Object.keys(labels.values).find((each) => each.toLowerCase() === RANGE + typed()) ?? RANGE + typed();
  const edited = () => (picked?.label === named() && mark?.start < picked.stop && picked.start < mark.stop ? picked : null);

  function setMark(value) {
    mark = count ? value : null;
    if (!mark) picked = null;
    remember({ mark: mark && `${mark.start}:${mark.stop}` });
    refresh();
  }

  // Written as the lake writes it, with overlapping ranges joined, so that the two can be compared as text.
  function store(label, given) {
    const joined = [];
    for (const { start, stop } of given.toSorted((a, b) => a.start - b.start)) {
      if (joined.length && start < joined.at(-1)[1]) joined.at(-1)[1] = Math.max(stop, joined.at(-1)[1]);
      else joined.push([start, stop]);
    }
    picked = null;
    labels.set({ [label]: joined.length ? JSON.stringify(joined).replaceAll(",", ", ") : null });
  }

  function add() {
    if (!mark) throw new Error("Mark frames first, with i and o.");
    if (!/^[\p{L}\p{N}_]{1,58}$/u.test(typed())) throw new Error("Name the range with letters, digits and _.");
    const rest = others(named(), edited());
    const around = rest.find(({ start, stop }) => start <= mark.start && mark.stop <= stop);
    if (around) throw new Error(`Nothing was saved: ${caption(around)} has these frames already. To edit that range, click it first.`);
    store(named(), [...rest, mark]);
    lastName = typed();
    setMark(null);
  }

  function pick(range) {
    picked = range;
    name.value = range.label.slice(RANGE.length);
    player.seek(range.start);
    setMark({ start: range.start, stop: range.stop });
  }

  function refresh() {
    markText.textContent = mark ? framesInWords(mark.start, mark.stop) : "none marked";
    drop.hidden = !mark;
    adding.textContent = edited() ? "Replace" : "Add";
    // The second half of a double click would meet the next range's button.
    const cross = (range) => button("×", (event) => event.detail > 1 || attempt(() => remove(range)), { className: "bare", ariaLabel: "Remove" });
    fill(stored, all().map((range) => element("div.row", {}, button(caption(range), () => pick(range), { className: "link grow" }), cross(range))));
    player.dispatchEvent(new Event("change"));
  }

  const here = () => (player.playing ? (player.frame ?? 0) : Math.floor(player.wanted));
  // Shortest first, since the range that made a stretch covers all of it.
  const underCursor = () => all().filter(({ start, stop }) => start <= here() && here() < stop).toSorted((a, b) => a.stop - a.start - (b.stop - b.start));
  textBox(name, add, () => (name.value = picked?.label.slice(RANGE.length) ?? lastName));
  name.addEventListener("input", refresh);
  labels.addEventListener("change", refresh);
  refresh();
  const marks = element("div.row", {}, keyButton("In", "i"), keyButton("Out", "o"), markText, drop);
  return {
    node: element("div.card", {}, element("h2", {}, "Frame ranges"), marks, element("div.row", {}, name, adding), stored),
    spans: () => [...all(), ...(mark ? [{ ...mark, colour: "mark" }] : [])],
    keys: {
      i: () => setMark({ start: here(), stop: mark?.stop > here() ? mark.stop : count }),
      o: () => setMark({ start: mark?.start <= here() ? mark.start : 0, stop: here() + 1 }),
      d: () => setMark(null),
      a: () => (name.focus(), name.select()),
      x: () => remove(underCursor()[0]),
    },
  };
}

const caption = ({ label, start, stop }) => `${label.slice(RANGE.length)}: ${framesInWords(start, stop)}`;
