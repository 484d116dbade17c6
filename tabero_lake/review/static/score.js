// An episode's rank, what pulled it down, and the key that leads to those frames.

import { button, element } from "./dom.js";
import { keyButton } from "./keyboard.js";
import { framesInWords } from "./words.js";

export function score({ data: { row, low, root }, player }) {
  const { score_rank: rank, score_excess: excess, score_reason: reason, score_note: note, score_lag: lag, score_lag_fix: fix } = row;
  let visited = -1;
  const visit = (place) => player.seek(low[(visited = place)].start);
  const frames = low.map(({ start, stop }, place) => button(framesInWords(start, stop), () => visit(place), { className: "link" }));
  const command = element("code", {}, `tabero-lake score ${row.collection}${row.recorded_stretch ? " --during NAME" : ""}`);
  const lines = [
    excess !== undefined && element("p", {}, `Rank ${rank.toFixed(2)} in its task, excess ${excess.toFixed(1)}`),
    note && element("p.warning", {}, `No rank: ${note}`),
    excess === undefined && !note && element("p.soft", {}, "None, or its task has changed since. Run ", command),
    reason && element("p", {}, "Pulled down by ", element("b", {}, reason.replaceAll("_", " "))),
    low.length > 0 && element("div.row", {}, keyButton("Frames", "b"), frames),
    fix && element("p", {}, `Commands are recorded ${Math.abs(lag)} frames ${lag > 0 ? "late" : "early"}. To correct it: `, element("code", {}, `${fix} --root ${root}`)),
  ];
  const next = () => {
    if (!low.length) throw new Error("No frames are marked: only a rank below 0.5 has them.");
    visit((visited + 1) % low.length);
  };
  return {
    node: element("div.card", { id: "score" }, element("h2", {}, "Score"), lines),
    spans: () => low.map((span) => ({ ...span, colour: "low" })),
    keys: { b: next },
  };
}
