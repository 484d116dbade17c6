// An episode's plots: the usual ones, and those that the user adds by name.

import { address, get, remember } from "./api.js";
import { button, element } from "./dom.js";
import { picker } from "./picker.js";
import { plot } from "./plot.js";

// The added names are part of the address, so they stay from one episode to the next.
const added = () => address().plots?.split("\n") ?? [];

export function plots({ panels, names }, key, player, spans, signal) {
  const axis = { end: player.frames.count - 1 };
  const fetchCurves = (name, column) =>
    get("curves", { ...key, name, column }, signal).catch((error) => ({ title: error.message, curves: [], limits: [] }));

  // Of a wide name, the server sends some columns, and any other on request.
  function drawn(panel, close) {
    const alone = async (column) => {
      const { curves, title } = await fetchCurves(panel.name, column);
      if (curves.length) one.showAlone(curves[0]);
      else one.node.querySelector("b").textContent = title;
    };
    const more = panel.columns?.length > panel.curves.length && picker(`Any of ${panel.columns.length}…`, panel.columns, alone);
    const one = plot(panel, player, axis, spans, [close && button("×", close, { className: "bare", ariaLabel: "Remove this plot" }), more]);
    return one.node;
  }

  async function show(name) {
    const place = node.appendChild(element("div.plot"));
    const close = (event) => {
      remember({ plots: added().filter((other) => other !== name).join("\n") });
      event.target.closest(".plot").remove();
    };
    place.replaceWith(drawn(await fetchCurves(name), close));
  }

  function add(name) {
    if (added().includes(name)) return;
    remember({ plots: [...added(), name].join("\n") });
    show(name);
  }

  const node = element("div.plots.card", {}, panels.map((panel) => drawn(panel)));
  added().forEach(show);
  return { node, picker: picker("Plot…", names, add) };
}
