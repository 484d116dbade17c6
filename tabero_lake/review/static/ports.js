// A browser keeps its storage by port, but its cookies by host. So a cookie tells a page on another port of the
// changes that wait under this one. Every local server gets the cookie, so it holds only a count.

import { button } from "./dom.js";
import { notice } from "./notices.js";

const YEAR = 365 * 24 * 3600;

// Warns of changes that wait under other ports, and gives a function that announces how many wait here.
export async function watchOtherPorts(root) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(root));
  const name = `tabero-lake-${new Uint32Array(digest)[0]}-`;
  const announce = (count, port = location.port) => {
    document.cookie = `${name}${port}=${count}; path=/; samesite=strict; max-age=${count ? YEAR : 0}`;
  };
  for (const [, port, count] of document.cookie.matchAll(new RegExp(`${name}(\\d+)=(\\d+)`, "g"))) {
    if (port === location.port) continue;
    const forget = () => {
      announce(0, port);
      notice(`port-${port}`);
    };
    const text = `${count} not saved under port ${port}. To send what waits there, run review with --port ${port} and open it in this browser.`;
    notice(`port-${port}`, text, button("Dismiss", forget));
  }
  return announce;
}
