// A column's histogram. Dragging over its bars adds their range to the condition.

import { address, get, go } from "./api.js";
import { button, element } from "./dom.js";

export function histogram(column, signal, close) {
  const note = element("span.soft.grow");
  const title = element("div.row", {}, element("b", {}, column), note, button("×", close, { className: "bare", ariaLabel: "Close" }));
  const card = element("div.card", {}, title);
  get("histogram", { column, where: address().where }, signal).then(
    ({ edges, counts }) => {
      if (!counts.length) return note.append("No values");
      const ends = element("div.row.ends", {}, [edges[0], `under ${edges.at(-1)}`].map((edge) => element("span", {}, edge)));
      card.append(bars(column, edges, counts, note), ends);
    },
    (error) => (note.textContent = error.message),
  );
  return card;
}

function bars(column, edges, counts, note) {
  const most = Math.max(...counts);
  const spans = counts.map((count) => {
    const bar = element("i");
    bar.style.height = count ? `${Math.max(3, (100 * count) / most)}%` : 0;
    return element("span", {}, bar);
  });
  let from = null;
  // A drag that has left the bars reaches to their end.
  const binAt = ({ clientX }) => Math.max(0, spans.findLastIndex((span) => span.getBoundingClientRect().left <= clientX));
  const between = (bin) => [Math.min(from ?? bin, bin), Math.max(from ?? bin, bin) + 1];
  const onpointerdown = (event) => {
    if (event.button) return;
    from = binAt(event);
    event.currentTarget.setPointerCapture(event.pointerId);
  };
  const onpointermove = (event) => {
    const [low, high] = between(binAt(event));
    spans.forEach((each, place) => each.classList.toggle("picked", low <= place && place < high));
    note.textContent = `${edges[low]} to ${edges[high]}: ${counts.slice(low, high).reduce((sum, each) => sum + each)}`;
  };
  const onpointerup = (event) => {
    if (from === null) return;
    const [low, high] = between(binAt(event));
    const name = `"${column.replaceAll('"', '""')}"`;
    const { where } = address();
    go({ where: `${where ? `(${where}) and ` : ""}${name} >= ${edges[low]} and ${name} < ${edges[high]}`, page: null });
  };
  const onpointerleave = () => {
    from = null;
    note.textContent = "";
    spans.forEach((each) => each.classList.remove("picked"));
  };
  return element("div.bars", { onpointerdown, onpointermove, onpointerup, onpointerleave }, spans);
}
