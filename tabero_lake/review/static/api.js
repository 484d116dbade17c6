// Requests to the server, and the page's address, which holds all that a view shows.

const present = (values) => Object.entries(values).filter(([, value]) => value !== undefined && value !== null && value !== "");

export function apiUrl(name, values = {}) {
  return `api/${name}?${new URLSearchParams(present(values))}`;
}

export async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server does not answer; start it again, and open its new address");
  });
  if (response.ok) return response;
  const fallback = response.status === 403 ? "the server was started again; open its new address" : response.statusText;
  const { error } = await response.json().catch(() => ({ error: fallback }));
  throw Object.assign(new Error(error), { conflict: response.status === 409 });
}

export async function get(name, values, signal) {
  return (await request(apiUrl(name, values), { signal })).json();
}

export async function post(name, values) {
  return (await request(apiUrl(name), { method: "POST", body: JSON.stringify(values) })).json();
}

export function address() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

export function link(changes) {
  return `./?${new URLSearchParams(present({ ...address(), ...changes }))}`;
}

export function go(changes) {
  history.pushState(null, "", link(changes));
  dispatchEvent(new PopStateEvent("popstate"));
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
