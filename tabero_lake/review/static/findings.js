// What safety and the audit have found, with the keys that lead to those frames.

import { button, element } from "./dom.js";

export function findings({ data: { findings: found, row, peaks }, player }) {
  const timed = found.filter(({ frame }) => frame !== null).toSorted((a, b) => a.frame - b.frame);
  const safety = row.safety_rule && { true: ["Safe", "kept"], false: ["Unsafe", "rejected"], undefined: ["Safety unknown", "soft"] }[row.safe];
  const line = ({ frame, message, severity }) =>
    element("p.finding", {}, element("b", { className: severity }, `${severity}: `), frame === null ? message : button(message, () => player.seek(frame), { className: "link" }));
  const lines = [
    safety && element("p", { className: safety[1] }, safety[0], row.safety_reason && `: ${row.safety_reason}`),
    row.video_note && element("p.warning", {}, `Videos: ${row.video_note}`),
    ...found.map(line),
  ].filter(Boolean);
  return {
    node: lines.length > 0 && element("div.card", {}, element("h2", {}, "Safety and audit"), lines),
    spans: () => timed.map(({ frame, stop }) => ({ start: frame, stop: stop ?? frame + 1, colour: "finding" })),
    keys: {
      g: () => peaks.length && player.seek(peaks[player.playing ? 0 : (peaks.indexOf(player.wanted) + 1) % peaks.length]),
      f: () => timed.length && player.seek((timed.find(({ frame }) => frame > player.frame) ?? timed[0]).frame),
    },
  };
}
