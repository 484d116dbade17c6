// The list's scores: what lacks a rank, and one task's plots. A click on a point opens its episode.

import { address, episodeAt, get, go, remember, titleOf } from "./api.js";
import { button, element, fill, shown } from "./dom.js";
import { picker } from "./picker.js";

const [WIDTH, HEIGHT, LEFT, BELOW, EDGE] = [260, 170, 48, 18, 8];
const REACH = 16;
const SHAPES = { grasp: "m0-4l4 7h-8z", other: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0" };

export function scores({ count, scores: { missing, notes, other, lags } }, signal) {
  const command = element("code", {}, "tabero-lake score");
  const of = (some) => `${some.toLocaleString()} of these episodes`;
  if (missing === count) return count > 0 && element("p.soft", { id: "scores" }, "No scores, or their tasks have changed since. To rank these episodes, run ", command);
  const lines = [
    missing > 0 && [`No score for ${of(missing)}, or their task has changed since. Run `, command],
    ...notes.map(([note, some]) => `No rank for ${of(some)}: ${note}`),
    other > 0 && `No rank for ${of(other)} for other reasons: see score_note`,
    lags > 0 && `Commands are out of step with the motion in ${of(lags)}. Each one's page has the correction.`,
  ];
  const body = element("div");
  let latest;
  const show = (task) => {
    remember({ task });
    const own = (latest = get("scores", { task, where: address().where }, signal));
    own.then((data) => own === latest && fill(body, plotsOf(data, show)), (error) => fill(body, element("p.error", {}, error.message)));
  };
  const ontoggle = ({ target }) => target.isConnected && (target.open ? show(address().task ?? 0) : remember({ task: null }));
  const plots = element("details", { open: "task" in address(), ontoggle }, element("summary", {}, "Scores and coverage, by task"), body);
  return element("div.card", { id: "scores" }, lines.filter(Boolean).map((line) => element("p.warning", {}, line)), plots);
}

function plotsOf({ tasks, left_out: more, number, kinds, rows, plots }, show) {
  if (!tasks.length) return "No scores";
  const turn = (label, to) => button(label, () => show(to), { disabled: !tasks[to] });
  const choice = tasks.length > 1 && [turn("Previous task", number - 1), turn("Next task", number + 1), picker("Task…", tasks, (title) => show(tasks.indexOf(title)))];
  const legend = [kinds.map((name, kind) => element("span", { className: `kind${kind}` }, `■ ${name}`)), "● start, ▲ grasp. r is the rank correlation with length."];
  return [
    element("div.row", {}, choice, element("b", { id: "task" }, tasks[number]), more > 0 && `A condition leads to ${more} more tasks.`),
    element("div.row.soft", {}, legend),
    element("div.histograms", {}, plots.map((plot) => scatter(plot, rows))),
  ];
}

function drawn(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, children);
  return node;
}

function scatter({ title, x: across, y: up, points, log }, rows) {
  const lift = log ? Math.log : Number;
  const ends = (axis) => [Math.min, Math.max].map((pick) => points.reduce((found, point) => pick(found, point[axis]), points[0][axis]));
  const [[left, right], [bottom, top]] = [ends("x"), ends("y")];
  const [wide, high] = [WIDTH - LEFT - 2 * EDGE, HEIGHT - BELOW - 2 * EDGE];
  const scales = [wide / (right - left), high / (lift(top) - lift(bottom))];
  // Positions have one scale on both axes, so that a hole keeps its shape.
  const [sx, sy] = scales.map((own) => (up ? Math.min(...scales) : own)).map((scale) => (Number.isFinite(scale) ? scale : 0));
  const x = (value) => LEFT + EDGE + wide / 2 + (value - (left + right) / 2) * sx;
  const y = (value) => EDGE + high / 2 - (lift(value) - (lift(bottom) + lift(top)) / 2) * sy;
  const name = (row) => titleOf(row.collection, row.episode_index, row.episode_id);
  const mark = (point) =>
    drawn(
      "path",
      { class: `kind${point.kind}`, d: `M${x(point.x)} ${y(point.y)}${SHAPES[point.place] ?? SHAPES.other}` },
      drawn("title", {}, `${name(rows[point.row])}: ${shown(point.x)}, ${shown(point.y)}`),
    );
  const text = (value, atX, atY, anchor) => drawn("text", { x: atX, y: atY, "text-anchor": anchor }, shown(Number.isInteger(value) ? value : Number(value.toPrecision(3))));
  const apart = (from, to, place, room) => (Math.abs(place(to) - place(from)) > room ? [from, to] : [(from + to) / 2]);
  const chart = drawn(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    drawn("rect", { x: LEFT, y: 0.5, width: WIDTH - LEFT - 0.5, height: HEIGHT - BELOW }),
    apart(left, right, x, 40).map((value) => text(value, x(value), HEIGHT - 5, x(value) > WIDTH - 20 ? "end" : "middle")),
    apart(bottom, top, y, 12).map((value) => text(value, LEFT - 3, y(value) + 3, "end")),
    points.map(mark),
  );
  // A finger misses a point, so the nearest one counts. Of those on one spot, it is the one on top.
  chart.addEventListener("click", ({ clientX, clientY }) => {
    const at = new DOMPoint(clientX, clientY).matrixTransform(chart.getScreenCTM().inverse());
    const away = (point) => Math.hypot(x(point.x) - at.x, y(point.y) - at.y);
    const nearest = points.reduce((found, point) => (away(point) <= away(found) ? point : found));
    if (away(nearest) < REACH) go(episodeAt(rows[nearest.row]));
  });
  const axes = up ? `${up} against ${across}` : `${log ? "log scale, " : ""}against length in ${across}`;
  return element("div.scatter", {}, element("div", {}, element("b", {}, title), element("p.soft", {}, axes)), chart);
}
