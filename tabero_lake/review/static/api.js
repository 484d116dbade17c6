// Requests to the server, and the page's address, which holds all that a view shows.

import { button } from "./dom.js";
import { notice } from "./notices.js";

export const SILENT_MS = 2000;
const overdue = new Set();
const present = (values) => Object.entries(values).filter(([, value]) => value !== undefined && value !== null && value !== "");

export function apiUrl(name, values = {}) {
  return `api/${name}?${new URLSearchParams(present(values))}`;
}

export async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server does not answer; start it again, and open its new address");
  });
  if (response.ok) return response;
  if (response.status === 403) throw new Error("the server was started again; open its new address");
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  // The server has seen the request, so asking again at once would change nothing.
  throw Object.assign(new Error(error), { answered: true });
}

// Warns for as long as something that the user waits for is overdue.
export function watched(promise, signal) {
  const warn = () => notice("silent", overdue.size > 0 && "The server is silent. The page waits for it.", button("Ask again", redraw));
  const timer = setTimeout(() => signal.aborted || (overdue.add(promise) && warn()), SILENT_MS);
  return promise.finally(() => {
    clearTimeout(timer);
    if (overdue.delete(promise)) warn();
  });
}

export async function get(name, values, signal) {
  return (await request(apiUrl(name, values), { signal })).json();
}

export async function post(name, values, signal) {
  return (await request(apiUrl(name), { method: "POST", body: JSON.stringify(values), signal })).json();
}

export function address() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

export function link(changes) {
  return `./?${new URLSearchParams(present({ ...address(), ...changes }))}`;
}

export function go(changes) {
  history.pushState(null, "", link(changes));
  redraw();
}

export function redraw() {
  dispatchEvent(new PopStateEvent("popstate"));
}

// Names one walk through the list, for which the server keeps the order, whatever becomes of the sorted column.
export function walk(anew = false) {
  if (anew || !sessionStorage.walk) sessionStorage.walk = crypto.randomUUID();
  return sessionStorage.walk;
}

export function remember(changes) {
  history.replaceState(null, "", link(changes));
}

export const LIST = { collection: null, id: null, frame: null, mark: null };

export function titleOf(collection, index, id) {
  const stretch = id.match(/\[(\d+):(\d+)\]$/);
  return `${collection} ${index}${stretch ? ` (${stretch[1]} to ${stretch[2] - 1})` : ""}`;
}

export function episodeAt(row, more = {}) {
  return { ...LIST, collection: row.collection, id: row.episode_id, ...more };
}
