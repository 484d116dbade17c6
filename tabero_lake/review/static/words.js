// Labels as a person would say them.

export const RANGE = "range_";
const quoted = (text) => `“${text.length > 60 ? `${text.slice(0, 60)}…` : text}”`;

export const framesInWords = (start, stop) => `${start} to ${stop - 1}`;

function one(name, value) {
  if (name === "keep") return { true: "kept", false: "rejected", null: "verdict cleared" }[value];
  if (name === "success") return { true: "marked as succeeded", false: "marked as failed", null: "success as recorded" }[value];
  if (name === "language") return value === null ? "instruction as recorded" : `instruction ${quoted(value)}`;
  if (!name.startsWith(RANGE)) return `${name} ${value === null ? "cleared" : quoted(String(value))}`;
  return `${name.slice(RANGE.length)} ${value === null ? "cleared" : JSON.parse(value).map((pair) => framesInWords(...pair)).join(", ")}`;
}

export function inWords(labels) {
  return Object.entries(labels).map(([name, value]) => one(name, value)).join(", ");
}
