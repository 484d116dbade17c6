// A column's histogram. Dragging over its bars adds their range to the condition.

import { address, get, go } from "./api.js";
import { button, element, shown } from "./dom.js";

export function histogram(column, signal, close) {
  const note = element("span.soft.grow");
  const title = element("div.row", {}, element("b", {}, column), note, button("×", close, { className: "bare", ariaLabel: "Close" }));
  const card = element("div.card", {}, title);
  get("histogram", { column, where: address().where }, signal).then(
    ({ edges, counts }) => {
      const ends = element("div.row.ends", {}, [shown(edges[0]), `under ${shown(edges.at(-1))}`].map((edge) => element("span", {}, edge)));
      card.append(bars(column, edges, counts, note), ends);
    },
    (error) => (note.textContent = error.message),
  );
  return card;
}

function bars(column, edges, counts, note) {
  const most = Math.max(...counts);
  let from = null;
  const between = (bin) => [Math.min(from ?? bin, bin), Math.max(from ?? bin, bin) + 1];
  const spans = counts.map((count, bin) => {
    const bar = element("i");
    bar.style.height = count ? `${Math.max(3, (100 * count) / most)}%` : 0;
    const span = element("span", {}, bar);
    span.addEventListener("pointerdown", () => (from = bin));
    span.addEventListener("pointermove", () => {
      const [low, high] = between(bin);
      spans.forEach((each, place) => each.classList.toggle("picked", low <= place && place < high));
      note.textContent = `${edges[low]} to ${edges[high]}: ${counts.slice(low, high).reduce((sum, each) => sum + each)}`;
    });
    span.addEventListener("pointerup", () => {
      if (from === null) return;
      const [low, high] = between(bin);
      const name = `"${column.replaceAll('"', '""')}"`;
      const { where } = address();
      go({ where: `${where ? `(${where}) and ` : ""}${name} >= ${edges[low]} and ${name} < ${edges[high]}`, page: null });
    });
    return span;
  });
  const leave = () => {
    from = null;
    note.textContent = "";
    spans.forEach((each) => each.classList.remove("picked"));
  };
  return element("div.bars", { onpointerleave: leave }, spans);
}
