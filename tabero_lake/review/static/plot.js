// A plot of curves over the frames, with the cursor, thresholds and ranges. Dragging on it scrubs.

import { button, colour, element, fill, shown, surface } from "./dom.js";

const COLOURS = ["#3b93c9", "#d99100", "#00a37a", "#cc79a7", "#8b7bd8", "#d55e00", "#7b8794"];
const DASHES = [[], [6, 3], [2, 2]];
const LEFT = 44;

// `spans()` gives the ranges to shade, each with a start, a stop and a colour. A line breaks where `y` is null.
// All plots share the `axis`, which a stream lengthens by its rows after the last frame.
export function plot({ title, curves: given, limits }, player, axis, spans, tools) {
  const [canvas, legend] = [element("canvas"), element("span.legend")];
  const curves = given.map(curveOf);
  let visible, scale;

  function curveOf(data, place) {
    const { name, faulty } = data;
    axis.end = Math.max(axis.end, Math.ceil(data.x.at(-1) ?? 0));
    const [swatch, reading] = [element("i"), element("span")];
    const curve = { ...data, reading, style: COLOURS[place % COLOURS.length], dashes: DASHES[Math.floor(place / COLOURS.length) % DASHES.length] };
    swatch.style.borderTop = `3px ${curve.dashes.length ? "dotted" : "solid"} ${curve.style}`;
    const toggle = () => choose(visible.length === 1 && visible[0] === curve ? curves : [curve]);
    const fault = faulty > 0 && element("span.error", {}, ` (${faulty} not finite)`);
    curve.entry = button([swatch, name, " ", reading, fault], toggle, { className: "bare", title: "Show it alone, or all again" });
    return curve;
  }

  function choose(chosen) {
    visible = chosen;
    scale = scaleOf([...visible.flatMap(({ y }) => y), ...limits]);
    for (const curve of curves) curve.entry.ariaPressed = visible.includes(curve);
    fill(legend, curves.map(({ entry }) => entry));
    player.dispatchEvent(new Event("change"));
  }

  function showAlone(data) {
    if (!curves.some(({ name }) => name === data.name)) curves.push(curveOf(data, curves.length));
    choose(curves.filter(({ name }) => name === data.name));
  }

  function draw() {
    const { context, width, height } = surface(canvas);
    const { low, high, text } = scale;
    const x = (frame) => LEFT + (frame * (width - LEFT - 2)) / Math.max(1, axis.end);
    const y = (value) => height - 5 - (high > low ? (value - low) / (high - low) : 0.5) * (height - 10);
    const line = (style, points, dashes = []) => {
      Object.assign(context, { strokeStyle: style, lineWidth: 1.4, lineJoin: "round" });
      context.setLineDash(dashes);
      context.beginPath();
      points.forEach((point, place) => {
        if (point && !points[place - 1] && !points[place + 1]) context.rect(point[0] - 0.7, point[1] - 0.7, 1.4, 1.4);
        else if (point) context[points[place - 1] ? "lineTo" : "moveTo"](...point);
      });
      context.stroke();
    };
    for (const span of spans()) {
      context.fillStyle = colour(span.colour);
      context.fillRect(x(span.start), 0, Math.max(3, x(span.stop - 1) - x(span.start)), height);
    }
    for (const value of new Set([low, high])) line(colour("line"), [[LEFT, y(value)], [width, y(value)]]);
    for (const limit of limits) line(colour("reject"), [[LEFT, y(limit)], [width, y(limit)]], [5, 4]);
    context.fillStyle = colour("reject");
    for (const curve of visible) {
      line(curve.style, curve.y.map((value, row) => value !== null && [x(curve.x[row]), y(value)]), curve.dashes);
      for (const frame of curve.faults) context.fillRect(x(frame) - 2, height - 8, 4, 8);
    }
    for (const { readings, reading } of curves) reading.textContent = player.frame === null ? "" : text(readings[player.frame], 4);
    Object.assign(context, { fillStyle: colour("soft"), font: "10px system-ui", textBaseline: "middle" });
    for (const value of new Set([low, high])) {
      const label = text(value, 2);
      context.fillText(label, Math.max(0, LEFT - 5 - context.measureText(label).width), y(value));
    }
    if (player.frame !== null) line(colour("ink"), [[x(player.frame), 0], [x(player.frame), height]]);
  }

  const scrub = (event) => event.buttons && player.seek(Math.round(((event.offsetX - LEFT) / (canvas.clientWidth - LEFT - 2)) * axis.end));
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
