// What the user must know, at the foot of the page. It lies over the view, so that no button moves under the mouse.

import { element, fill } from "./dom.js";

const notices = document.querySelector("#notices");

// One line for each `id`. Without a text, the line goes.
export function notice(id, text, ...buttons) {
  const line = document.getElementById(id);
  if (!text) return line?.remove();
  // The same notice keeps its buttons, since one of them may be half clicked.
  if (line?.firstChild.textContent === text) return;
  fill(line ?? notices.appendChild(element("div.row", { id })), element("p.grow", {}, text), buttons);
}
