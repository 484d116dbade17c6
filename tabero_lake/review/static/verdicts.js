// Keep or reject, a note, and corrections of the instruction and of success.

import { button, element, fill } from "./dom.js";
import { save } from "./saving.js";

export function verdicts(episode, fallbacks, next, signal) {
  const { labels } = episode;
  const recorded = (name) => fallbacks[name];
  const now = (name) => labels[name] ?? recorded(name);
  // A correction that agrees with the recording is none.
  const correct = (name, value) => change({ [name]: value === recorded(name) ? null : value });
  const judge = (keep) => () => {
    change({ keep });
    next();
  };
  const turn = () => correct("success", !now("success"));
  const keep = button("Keep", judge(true), { id: "keep", className: "grow" }, "k");
  const reject = button("Reject", judge(false), { id: "reject", className: "grow" }, "r");
  const success = button("", turn, { id: "success" });
  const note = textBox("note", "Note (t)", labels.note, (text) => change({ note: text || null }), signal);
  const language = textBox("language", "Instruction (l)", now("language"), (text) => correct("language", text || recorded("language")), signal);
  const original = element("p.soft");

  function change(values) {
    save(episode, values);
    refresh();
  }

  function refresh() {
    keep.ariaPressed = labels.keep === true;
    reject.ariaPressed = labels.keep === false;
    const outcome = { true: "Succeeded", false: "Failed", null: "No success label" }[now("success")];
    fill(success, outcome, typeof labels.success === "boolean" && " (corrected)", " ", element("kbd", {}, "s"));
    fill(original, labels.language && `Recorded: ${recorded("language") ?? "no instruction"}`);
  }

  refresh();
  return {
    node: element("div.card", {}, element("h2", {}, "Verdict"), element("div.row", {}, keep, reject), success, language, original, note),
    keys: { k: judge(true), r: judge(false), c: () => change({ keep: null }), s: turn, t: () => note.focus(), l: () => language.focus() },
  };
}

function textBox(id, title, value, store, signal) {
  const box = element("textarea", { id, rows: 2, value: value ?? "", placeholder: title, title, ariaLabel: title });
  let stored = box.value;
  const finish = () => {
    if (box.value !== stored) store((stored = box.value).trim());
  };
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.blur();
  });
  box.addEventListener("blur", finish);
  // Text that is still being typed survives a reload too.
  addEventListener("pagehide", finish, { signal });
  signal.addEventListener("abort", finish);
  return box;
}
