// One episode: its tiles and plots in step, and the panels beside them.

import { LIST, address, episodeAt, get, go, titleOf, walk } from "./api.js";
import { button, element, fill, shown } from "./dom.js";
import { findings } from "./findings.js";
import { Frames } from "./frames.js";
import { keyButton } from "./keyboard.js";
import { Labels, unsent } from "./labels.js";
import { matches } from "./matches.js";
import { Player } from "./player.js";
import { plots } from "./plots.js";
import { queue, waiting } from "./queue.js";
import { ranges } from "./ranges.js";
import { score } from "./score.js";
import { tilesOf } from "./tiles.js";
import { verdicts } from "./verdicts.js";

// A panel takes { data, labels, player, next, signal }. It gives its `node`, and may give the actions of `keys` that
// keys.js lists, and `spans()` to shade on the plots.
const PANELS = [verdicts, score, findings, ranges, matches, facts];
// A verdict may take an episode off the list, and Previous must still lead back to it.
const cameFrom = new Map();

export async function showEpisode(main, signal) {
  const { collection, id, where, sort, frame } = address();
  const asked = { collection, id, where, sort, walk: walk() };
  // A change may reach the lake while this request is under way, so the unsent ones are taken before and after.
  const [before, wasSaving] = [unsent(collection, id), waiting().length > 0];
  const data = await get("episode", asked, signal);
  const key = { collection, id, revision: data.revision };
  const title = titleOf(collection, data.row.episode_index, id);
  const labels = new Labels({ ...key, title }, { ...data.labels, ...before, ...unsent(collection, id) });
  const { tiles, parts } = tilesOf(data);
  const player = new Player(new Frames(key, data.frames, parts, signal), tiles, data.row.fps, signal);

  const earlier = cameFrom.get(`${asked.walk} ${collection} ${id}`) ?? data.previous;
  const next = () => {
    if (data.next) cameFrom.set(`${asked.walk} ${data.next.collection} ${data.next.episode_id}`, { collection, episode_id: id });
    go(data.next ? episodeAt(data.next) : LIST);
  };
  const panels = PANELS.map((panel) => panel({ data, labels, player, next, signal }));
  const plotted = plots(data, key, player, () => panels.flatMap((panel) => panel.spans?.() ?? []), signal);

  const rows = [false, true].map((touch) => tiles.filter((tile) => tile.touch === touch).map((tile) => tile.node));
  const scene = [
    rows.filter((nodes) => nodes.length).map((nodes, place) => element(place ? "div.tiles.touch" : "div.tiles", {}, nodes)),
    transport(player, data.row.fps, [data.peaks.length > 0 && keyButton("Peak", "g"), plotted.picker]),
    plotted.node,
  ];
  const stage = element("div.stage", {}, data.trouble ? element("p.card.notice", { id: "trouble" }, data.trouble) : scene);
  const moves = element("div.row", {}, keyButton("Previous", "p", { disabled: !earlier }), keyButton("Next", "n"), keyButton("Undo", "u"));
  fill(main, element("div.episode", {}, stage, element("aside", {}, moves, panels.map((panel) => panel.node))));
  heading(data, labels, asked, wasSaving, signal);
  player.start(frame);
  const keys = {
    n: next,
    p: () => earlier && go(episodeAt(earlier)),
    " ": () => player.toggle(),
    ArrowLeft: (event) => player.step(event.shiftKey ? -10 : -1),
    ArrowRight: (event) => player.step(event.shiftKey ? 10 : 1),
    ArrowUp: () => player.changeSpeed(1),
    ArrowDown: () => player.changeSpeed(-1),
  };
  return { keys: Object.assign(keys, ...panels.map((panel) => panel.keys)), visible: player.visible };
}

function heading(data, labels, asked, wasSaving, signal) {
  const { title } = labels.episode;
  const [place, instruction] = [element("span.soft"), element("span")];
  const count = ({ position, count: all, reviewed }) => fill(place, ` · ${position ?? "–"} of ${all.toLocaleString()}, ${reviewed.toLocaleString()} reviewed`);
  const instruct = () => {
    const text = labels.values.language ?? data.fallbacks.language;
    fill(instruction, text && ` · ${text}`);
  };
  let latest;
  const recount = () => {
    const own = (latest = get("place", asked, signal));
    own.then((counts) => own === latest && count(counts), () => {});
  };
  count(data);
  instruct();
  labels.addEventListener("change", instruct);
  queue.addEventListener("saved", recount, { signal });
  // The counts may be from before a change that has landed since.
  if (wasSaving) recount();
  fill(document.querySelector("#crumb"), element("b", { id: "title" }, title), place, instruction);
  document.title = `${title} · Review`;
}

function transport(player, fps, extras) {
  const last = Math.max(0, player.frames.count - 1);
  const play = button("Play", () => player.toggle(), { id: "play" });
  const scrub = element("input.grow", { id: "scrub", type: "range", max: last, value: 0, ariaLabel: "Frame" });
  scrub.addEventListener("input", () => player.seek(scrub.valueAsNumber));
  const [clock, speed, problem] = [element("span", { id: "clock" }, "Loading…"), element("span", { id: "speed" }), element("p.error")];
  player.addEventListener("change", () => {
    play.textContent = player.playing ? "Pause" : "Play";
    speed.textContent = `${player.speed}×`;
    problem.textContent = player.error;
    if (player.frame === null) return;
    if (!scrub.matches(":active")) scrub.value = player.frame;
    clock.dataset.frame = player.frame;
    clock.textContent = `${player.frame} / ${last}${fps ? ` · ${(player.frame / fps).toFixed(2)} s` : ""}`;
  });
  const pace = [button("−", () => player.changeSpeed(-1), { ariaLabel: "Slower" }), speed, button("+", () => player.changeSpeed(1), { ariaLabel: "Faster" })];
  return [element("div.row", {}, play, scrub, clock, pace, extras), problem];
}

function facts({ data: { row } }) {
  const pairs = Object.entries(row).map(([name, value]) => [element("dt.soft", {}, name), element("dd", {}, shown(value))]);
  return { node: element("details.card", {}, element("summary.soft", {}, "All columns"), element("div", {}, pairs)) };
}
