// One episode: its tiles and plots in step, and the cards for verdicts beside them.

import { LIST, address, episodeAt, get, go, remember, titleOf } from "./api.js";
import { button, choice, element, fill, shown } from "./dom.js";
import { Frames } from "./frames.js";
import { Player } from "./player.js";
import { plot } from "./plots.js";
import { ranges } from "./ranges.js";
import { undo, unsent } from "./saving.js";
import { tilesOf } from "./tiles.js";
import { verdicts } from "./verdicts.js";

// A verdict may take an episode off the list, and Previous must still lead back to it.
const cameFrom = new Map();

export async function showEpisode(main, signal) {
  const { collection, id, where, sort, frame } = address();
  // A change may reach the lake while this request is under way, so the unsent ones are taken before and after.
  const before = unsent(collection, id);
  const data = await get("episode", { collection, id, where, sort }, signal);
  const { row, revision } = data;
  const key = { collection, id, revision };
  const labels = { ...data.labels, ...before, ...unsent(collection, id) };
  const episode = { ...key, labels, title: titleOf(collection, row.episode_index, id) };
  const { tiles, parts } = tilesOf(data);
  const player = new Player(new Frames(key, data.frames, parts, signal), tiles, row.fps, signal);

  const earlier = cameFrom.get(`${where} ${sort} ${collection} ${id}`) ?? data.previous;
  const previous = () => earlier && go(episodeAt(earlier));
  const next = () => {
    if (data.next) cameFrom.set(`${where} ${sort} ${data.next.collection} ${data.next.episode_id}`, { collection, episode_id: id });
    go(data.next ? episodeAt(data.next) : LIST);
  };
  const verdict = verdicts(episode, data.fallbacks, next, signal);
  const marking = ranges(episode, data.names, player);
  const plots = element("div.plots.card", {}, data.panels.map((panel) => plot(panel, player, marking.spans)));
  const addPlot = extraPlots(plots, key, player, marking.spans, signal);
  const toPeak = () => data.peak !== null && player.seek(data.peak);
  const timed = data.findings.map((finding) => finding.frame).filter((each) => each !== null).toSorted((a, b) => a - b);
  const toFinding = () => timed.length && player.seek(timed.find((each) => each > player.frame) ?? timed[0]);

  const rows = [false, true].map((touch) => tiles.filter((tile) => tile.touch === touch).map((tile) => tile.node));
  const extras = [data.peak !== null && button("Peak", toPeak, {}, "g"), choice("Plot…", data.names, addPlot)];
  const stage = element(
    "div.stage",
    {},
    rows.filter((nodes) => nodes.length).map((nodes, place) => element(place ? "div.tiles.touch" : "div.tiles", {}, nodes)),
    transport(player, row.fps, extras),
    plots,
  );
  const moves = element("div.row", {}, button("Previous", previous, { disabled: !earlier }, "p"), button("Next", next, {}, "n"), button("Undo", undo, {}, "u"));
  fill(main, element("div.episode", {}, stage, element("aside", {}, moves, verdict.node, findings(data, player), marking.node, facts(row))));
  const place = `${data.position ?? "–"} of ${data.count.toLocaleString()}, ${data.reviewed.toLocaleString()} reviewed`;
  fill(document.querySelector("#crumb"), element("b", { id: "title" }, episode.title), element("span.soft", {}, ` · ${place}`), row.language && ` · ${row.language}`);
  document.title = `${episode.title} · Review`;
  player.start(frame);
  return {
    ...verdict.keys,
    ...marking.keys,
    n: next,
    p: previous,
    g: toPeak,
    f: toFinding,
    " ": () => player.toggle(),
    ArrowLeft: (event) => player.step(event.shiftKey ? -10 : -1),
    ArrowRight: (event) => player.step(event.shiftKey ? 10 : 1),
    ArrowUp: () => player.changeSpeed(1),
    ArrowDown: () => player.changeSpeed(-1),
  };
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

// The names that the user adds are part of the address, so they stay from one episode to the next.
function extraPlots(plots, key, player, spans, signal) {
  const added = () => address().plots?.split("\n") ?? [];
  const show = async (name) => {
    const place = plots.appendChild(element("div.plot"));
    const close = (event) => {
      remember({ plots: added().filter((other) => other !== name).join("\n") });
      event.target.closest(".plot").remove();
    };
    const panel = await get("curves", { ...key, name }, signal).catch((error) => ({ title: error.message, curves: [], limits: [] }));
    place.replaceWith(plot(panel, player, spans, close));
  };
  added().forEach(show);
  return (name, select) => {
    select.value = "";
    select.blur();
    if (added().includes(name)) return;
    remember({ plots: [...added(), name].join("\n") });
    show(name);
  };
}

function findings({ findings: found, row }, player) {
  const safety = row.safety_rule && { true: ["Safe", "kept"], false: ["Unsafe", "rejected"], undefined: ["Safety unknown", "soft"] }[row.safe];
  const lines = [
    safety && element("p", { className: safety[1] }, safety[0], row.safety_reason && `: ${row.safety_reason}`),
    row.video_note && element("p.warning", {}, `Videos: ${row.video_note}`),
    ...found.map(({ frame, message, severity }) =>
      frame === null ? element("p", { className: severity }, message) : button(message, () => player.seek(frame), { className: `link finding ${severity}` }),
    ),
  ].filter(Boolean);
  return lines.length > 0 && element("div.card", {}, element("h2", {}, "Safety and audit"), lines);
}

function facts(row) {
  const pairs = Object.entries(row).map(([name, value]) => [element("dt.soft", {}, name), element("dd", {}, shown(value))]);
  return element("details.card", {}, element("summary.soft", {}, "All columns"), element("div", {}, pairs));
}
