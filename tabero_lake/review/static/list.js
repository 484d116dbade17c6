// The list: a condition, the progress, histograms and a page of the episode table.

import { address, apiUrl, episodeAt, get, go, link, post, titleOf } from "./api.js";
import { button, choice, element, fill, shown } from "./dom.js";
import { histogram } from "./histogram.js";
import { settled } from "./saving.js";

export async function showList(main, signal, lake) {
  await settled();
  const { where = "", sort, columns, page, histograms } = address();
  let problem = "";
  const list = await get("list", { where, sort, columns, page }, signal).catch((error) => {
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
  box.addEventListener("keydown", (event) => event.key === "Enter" && go({ where: box.value, page: null }));
  const drawn = histograms?.split("\n").filter(Boolean) ?? ["num_frames", "d_peak"].filter((name) => list.numeric.includes(name));
  const draw = (names) => go({ histograms: `${names.join("\n")}\n` });
  const start = () => !problem && list.rows.length && go(episodeAt(list.rows.find((row) => row.keep === null) ?? list.rows[0]));
  const add = choice("Histogram…", list.numeric, (name) => draw([...drawn, name]));
  const tools = element("div.row", {}, box, add, columnMenu(list), freezeMenu(where), button("Start", start, {}, "Enter"));
  const message = element("p", { id: "message", className: problem ? "error" : "warning" }, problem || list.warnings.join(" "));
  const charts = problem ? [] : drawn.map((name) => histogram(name, signal, () => draw(drawn.filter((other) => other !== name))));
  const body = problem ? [] : [element("div.histograms", {}, charts), progress(list), table(list, sort)];
  fill(main, element("div.list", {}, tools, message, body));
  return { Enter: start, "/": () => box.focus() };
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
    const open = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      go(episodeAt(row));
    };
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

function freezeMenu(where) {
  const name = element("input", { id: "set-name", placeholder: "Name of the set", ariaLabel: "Name of the set" });
  const val = element("input", { type: "number", min: 0, max: 99, value: 0 });
  const answer = element("p", { id: "frozen" });
  const freeze = async () => {
    Object.assign(answer, { className: "soft", textContent: "Freezing…" });
    try {
      const { episodes, warnings } = await post("freeze", { name: name.value, where, val: val.value });
      Object.assign(answer, { className: "kept", textContent: `Froze ${episodes} episodes as ${name.value}. ${warnings.join(" ")}` });
    } catch (error) {
      Object.assign(answer, { className: "error", textContent: error.message });
    }
  };
  name.addEventListener("keydown", (event) => event.key === "Enter" && freeze());
  return menu("Freeze", name, element("label.row", {}, val, "% for validation"), button("Freeze this list", freeze), answer);
}
