// A plot of curves over the frames, with the cursor, thresholds and ranges. Dragging on it scrubs.

import { button, colour, element, shown, surface } from "./dom.js";

const COLOURS = ["#3b93c9", "#d99100", "#00a37a", "#cc79a7", "#8b7bd8", "#d55e00", "#7b8794"];
const LEFT = 44;

// `spans()` gives the ranges to shade, each with a start, a stop and a colour.
export function plot({ title, curves, limits }, player, spans, close) {
  const count = player.frames.count;
  const canvas = element("canvas");
  const readings = curves.map((_, place) => {
    const reading = element("span");
    reading.style.color = COLOURS[place % COLOURS.length];
    return reading;
  });
  const finite = [...curves.flatMap(([, values]) => values), ...limits].filter((value) => value !== null);
  const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0] ?? 0));
  // Rounding noise would show as 1e-13.
  const tidy = (value) => (value && Math.abs(value) < 1e-6 * (high - low) ? 0 : value);

  function draw() {
    const { context, width, height } = surface(canvas);
    const x = (frame) => LEFT + (frame * (width - LEFT - 2)) / Math.max(1, count - 1);
    const y = (value) => height - 5 - (high > low ? (value - low) / (high - low) : 0.5) * (height - 10);
    const line = (style, points, dashes = []) => {
      Object.assign(context, { strokeStyle: style, lineWidth: 1.4 });
      context.setLineDash(dashes);
      context.beginPath();
      points.forEach((point, place) => point && context[points[place - 1] ? "lineTo" : "moveTo"](...point));
      context.stroke();
    };
    for (const span of spans()) {
      context.fillStyle = colour(span.colour);
      context.fillRect(x(span.start), 0, Math.max(2, x(span.stop - 1) - x(span.start)), height);
    }
    Object.assign(context, { fillStyle: colour("soft"), font: "10px system-ui", textAlign: "right", textBaseline: "middle" });
    for (const value of new Set([low, high])) {
      context.fillText(String(Number(tidy(value).toPrecision(2))), LEFT - 5, y(value));
      line(colour("line"), [[LEFT, y(value)], [width, y(value)]]);
    }
    for (const limit of limits) line(colour("reject"), [[LEFT, y(limit)], [width, y(limit)]], [5, 4]);
    curves.forEach(([name, values], place) => {
      line(COLOURS[place % COLOURS.length], values.map((value, frame) => value !== null && [x(frame), y(value)]));
      readings[place].textContent = `${curves.length > 1 || name !== "0" ? name : ""} ${shown(tidy(values[player.frame]))}`;
    });
    if (player.frame !== null) line(colour("ink"), [[x(player.frame), 0], [x(player.frame), height]]);
  }

  const scrub = (event) => event.buttons && player.seek(Math.round(((event.offsetX - LEFT) / (canvas.clientWidth - LEFT - 2)) * (count - 1)));
  canvas.addEventListener("pointerdown", scrub);
  canvas.addEventListener("pointermove", scrub);
  player.addEventListener("change", draw);
  new ResizeObserver(draw).observe(canvas);
  const thresholds = limits.map((limit) => element("span.rejected", {}, `threshold ${shown(limit)}`));
  const remove = close && button("×", close, { className: "bare", ariaLabel: "Remove this plot" });
  const heading = element("div.row", {}, element("b", {}, title), remove, thresholds, readings);
  return element("div.plot", {}, heading, element("div.grow", {}, canvas));
}
