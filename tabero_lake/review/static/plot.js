// A plot of curves over the frames, with the cursor, thresholds and ranges. Dragging on it scrubs.

import { button, colour, element, fill, shown, surface } from "./dom.js";

const COLOURS = ["#3b93c9", "#d99100", "#00a37a", "#cc79a7", "#8b7bd8", "#d55e00", "#7b8794"];
const DASHES = [[], [6, 3], [2, 2]];
const LEFT = 44;

// `spans()` gives the ranges to shade, each with a start, a stop and a colour. A value that is not finite is null.
export function plot({ title, curves: given, limits }, player, spans, tools) {
  const count = player.frames.count;
  const [canvas, legend] = [element("canvas"), element("span.legend")];
  const curves = given.map(curveOf);
  let visible, scale;

  function curveOf([name, values], place) {
    const [swatch, reading] = [element("i"), element("span")];
    const gaps = values.flatMap((value, frame) => (value === null ? [frame] : []));
    const curve = { name, values, gaps, reading, style: COLOURS[place % COLOURS.length], dashes: DASHES[Math.floor(place / COLOURS.length) % DASHES.length] };
    swatch.style.borderTop = `3px ${curve.dashes.length ? "dotted" : "solid"} ${curve.style}`;
    const toggle = () => choose(visible.length === 1 && visible[0] === curve ? curves : [curve]);
    const fault = gaps.length > 0 && element("span.error", {}, ` (${gaps.length} not finite)`);
    curve.entry = button([swatch, name, " ", reading, fault], toggle, { className: "bare", title: "Show it alone, or all again" });
    return curve;
  }

  function choose(chosen) {
    visible = chosen;
    scale = scaleOf([...visible.flatMap(({ values }) => values), ...limits]);
    for (const curve of curves) curve.entry.ariaPressed = visible.includes(curve);
    fill(legend, curves.map(({ entry }) => entry));
    draw();
  }

  function showAlone(pair) {
    if (!curves.some(({ name }) => name === pair[0])) curves.push(curveOf(pair, curves.length));
    choose(curves.filter(({ name }) => name === pair[0]));
  }

  function draw() {
    const { context, width, height } = surface(canvas);
    const { low, high, text } = scale;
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
      context.fillRect(x(span.start), 0, Math.max(3, x(span.stop - 1) - x(span.start)), height);
    }
    for (const value of new Set([low, high])) line(colour("line"), [[LEFT, y(value)], [width, y(value)]]);
    for (const limit of limits) line(colour("reject"), [[LEFT, y(limit)], [width, y(limit)]], [5, 4]);
    context.fillStyle = colour("reject");
    for (const { values, gaps, style, dashes } of visible) {
      line(style, values.map((value, frame) => value !== null && [x(frame), y(value)]), dashes);
      for (const frame of gaps) context.fillRect(x(frame) - 2, height - 8, 4, 8);
    }
    for (const { values, reading } of curves) reading.textContent = player.frame === null ? "" : text(values[player.frame], 4);
    Object.assign(context, { fillStyle: colour("soft"), font: "10px system-ui", textBaseline: "middle" });
    for (const value of new Set([low, high])) {
      const label = text(value, 2);
      context.fillText(label, Math.max(0, LEFT - 5 - context.measureText(label).width), y(value));
    }
    if (player.frame !== null) line(colour("ink"), [[x(player.frame), 0], [x(player.frame), height]]);
  }

  const scrub = (event) => event.buttons && player.seek(Math.round(((event.offsetX - LEFT) / (canvas.clientWidth - LEFT - 2)) * (count - 1)));
  canvas.addEventListener("pointerdown", scrub);
  canvas.addEventListener("pointermove", scrub);
  player.addEventListener("change", draw);
  new ResizeObserver(draw).observe(canvas);
  choose(curves);
  const thresholds = limits.map((limit) => element("span.rejected", {}, `threshold ${shown(limit)}`));
  const heading = element("div.row", {}, element("b", {}, title), tools, thresholds, legend);
  return { node: element("div.plot", {}, heading, element("div.grow", {}, canvas)), showAlone };
}

function scaleOf(values) {
  const finite = values.filter((value) => value !== null);
  const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0] ?? 0));
  const text = (value, digits) => {
    if (value === null) return "–";
    // Rounding noise would show as 1e-13.
    if (Math.abs(value) < 1e-6 * (high - low)) return "0";
    // Clock times differ only in their last digits, so digits count from the size of the span.
    const shared = Math.max(0, Math.floor(Math.log10(Math.abs(value) / (high - low || 1))));
    return String(Number(value.toPrecision(Math.min(16, digits + shared))));
  };
  return { low, high, text };
}
