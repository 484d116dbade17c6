// The list: a condition, the progress, histograms and a page of the episode table.

import { address, apiUrl, episodeAt, get, go, link, post, redraw, remember, titleOf, walk } from "./api.js";
import { button, element, fill, shown } from "./dom.js";
import { histogram } from "./histogram.js";
import { draft, draftBox, keyButton, textBox } from "./keyboard.js";
import { picker } from "./picker.js";
import { settled, waiting } from "./queue.js";
import { scores } from "./scatters.js";

const CATCH_UP_MS = 250;

export async function showList(main, signal, lake) {
  await settled();
  const { where = "", sort, columns, page } = address();
  const stale = waiting().length > 0;
  let problem = "";
  const list = await get("list", { where, sort, columns, page: parseInt(page) || 0, walk: walk(true) }, signal).catch((error) => {
    if (!error.answered) throw error;
    problem = error.message;
    return get("list", { columns }, signal);
  });
  document.title = "Review";
  fill(document.querySelector("#crumb"), element("span.soft", {}, lake.root));
  if (!list.all) {
    fill(main, emptyLake(lake));
    return {};
  }
  const box = element("input.grow", { id: "where", value: where, ariaLabel: "Condition", ariaInvalid: Boolean(problem) });
  box.placeholder = "A SQL condition, such as: keep is null and success";
  draftBox(box, (text) => go({ where: text, page: null }));
  const warnings = [...list.warnings, stale ? "This list lacks your latest changes." : ""].filter(Boolean);
  const message = element("p", { id: "message", className: problem ? "error" : "warning" }, problem || warnings.join(" "));
  if (problem) fill(main, element("div.list", {}, element("div.row", {}, box), message));
  else {
    const charts = histograms(list.numeric, signal);
    const tools = element("div.row.tools", {}, box, charts.picker, columnMenu(list), freezeMenu(list, where), keyButton("Start", "Enter"));
    fill(main, element("div.list", {}, tools, message, charts.node, scores(list, signal), progress(list), table(list, sort ?? "score_rank")));
  }
  if (stale) catchUp(main, signal);
  return { keys: { Enter: () => !problem && list.start && go(episodeAt(list.start)), "/": () => box.focus() } };
}

// The list was drawn before some changes had landed. It is drawn again once they have, but never under the user's hands.
function catchUp(main, signal) {
  const timer = setInterval(() => waiting().length || main.querySelector("input:focus, .draft, .menu[open]") || redraw(), CATCH_UP_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}

function histograms(numeric, signal) {
  const drawn = new Set(address().histograms?.split("\n").filter(Boolean) ?? ["num_frames", "d_peak"].filter((name) => numeric.includes(name)));
  const note = () => remember({ histograms: `${[...drawn].join("\n")}\n` });
  const chart = (name) =>
    histogram(name, signal, (event) => {
      drawn.delete(name);
      note();
      event.target.closest(".card").remove();
    });
  const node = element("div.histograms", {}, [...drawn].map(chart));
  const add = (name) => {
    if (!drawn.has(name)) node.append(chart(name));
    drawn.add(name);
    note();
  };
  return { node, picker: picker("Histogram…", numeric, add) };
}

function emptyLake(lake) {
  const command = element("code", {}, `tabero-lake ingest RECORDINGS --root ${lake.root}`);
  const advice = "Add recordings with this command, then reload. For synthetic ones, run: tabero-lake sample RECORDINGS";
  return element("div.card.notice", {}, element("b", {}, "This lake has no episodes yet."), element("p", {}, advice), command);
}

function progress({ count, all, reviewed, kept, page, pages }) {
  const [listed, whole] = [count.toLocaleString(), all.toLocaleString()];
  const turn = (label, to) => button(label, () => go({ page: to }), { disabled: to < 0 || to >= pages });
  return element(
    "div.row",
    {},
    element("b", { id: "count" }, count === all ? `${listed} episodes` : `${listed} of ${whole} episodes`),
    element("progress", { max: all, value: reviewed }),
    element("span.soft.grow", { id: "reviewed" }, `${reviewed} of all ${whole} reviewed: ${kept} kept, ${reviewed - kept} rejected`),
    pages > 1 && [turn("Previous", page - 1), `Page ${page + 1} of ${pages}`, turn("Next", page + 1)],
  );
}

function table({ rows, shown: columns, numeric }, sort) {
  if (!rows.length) return element("p.card.soft", {}, "No episode meets this condition.");
  const align = (name) => ({ className: numeric.includes(name) ? "number" : "" });
  const heading = (name, title = name) => {
    const arrow = { [name]: " ▲", [`-${name}`]: " ▼" }[sort] ?? "";
    const order = () => go({ sort: sort === name ? `-${name}` : name, page: null });
    return element("th", title === name ? align(name) : {}, button(title + arrow, order, { className: "bare" }));
  };
  const line = (row) => {
    const src = apiUrl("thumbnail", { collection: row.collection, id: row.episode_id });
    const [word, className] = { true: ["keep", "kept"], false: ["reject", "rejected"] }[row.keep] ?? ["", ""];
    const open = (event) => event.target.closest("a") || go(episodeAt(row));
    return element(
      "tr",
      { onclick: open },
      element("td", {}, element("img", { loading: "lazy", fetchPriority: "low", alt: "", src })),
      element("td", {}, element("a", { href: link(episodeAt(row)) }, titleOf(row.collection, row.episode_index, row.episode_id))),
      element("td", { className }, word),
      columns.map((name) => element("td", { title: shown(row[name]), ...align(name) }, shown(row[name]))),
    );
  };
  const head = element("tr", {}, element("th"), heading("episode_index", "episode"), heading("keep", "verdict"), columns.map((name) => heading(name)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, rows.map(line)));
}

function menu(title, ...content) {
  return element("details.menu", { name: "menu" }, element("summary", {}, title), element("div.card", {}, content));
}

function columnMenu(list) {
  const boxes = list.columns.map((name) => element("input", { type: "checkbox", value: name, checked: list.shown.includes(name) }));
  const apply = () => go({ columns: boxes.filter((box) => box.checked).map((box) => box.value).join("\n") });
  return menu("Columns", button("Show these", apply), boxes.map((box) => element("label.row", {}, box, box.value)));
}

// A set never changes, so only the very list on screen is frozen. The server checks it against `fingerprint`.
function freezeMenu({ count, fingerprint }, where) {
  const name = element("input", { id: "set-name", placeholder: "Name of the set", ariaLabel: "Name of the set" });
  const val = element("input", { type: "number", min: 0, max: 99, value: 0 });
  const answer = element("p", { id: "frozen" });
  const tell = (className, textContent) => Object.assign(answer, { className, textContent });
  // A second click finds this name under way, or frozen.
  let taken = null;
  const freeze = async () => {
    if (name.value === taken) return;
    if (draft()) return tell("error", "Not frozen: the list does not follow the condition that you typed. Press Enter in its box first.");
    if (waiting().length) return tell("error", "Not frozen: the list lacks changes that are not saved yet.");
    if (!val.validity.valid) return tell("error", "Not frozen: the share for validation is a whole number from 0 to 99.");
    const asked = { name: (taken = name.value), where, val: val.value, fingerprint };
    tell("soft", "Freezing…");
    try {
      const { episodes, warnings } = await post("freeze", asked);
      tell("kept", `Froze ${episodes} episodes as ${asked.name}. ${warnings.join(" ")}`);
    } catch (error) {
      taken = null;
      tell("error", error.message);
    }
  };
  const share = element("label.row", {}, val, "% for validation");
  return menu("Freeze", textBox(name, freeze), share, button(`Freeze these ${count.toLocaleString()}`, freeze), answer);
}
