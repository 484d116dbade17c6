// Keep or reject, a note, and corrections of the instruction and of success.

import { element, fill } from "./dom.js";
import { draftBox, keyButton } from "./keyboard.js";

export function verdicts({ data: { fallbacks: recorded }, labels, next }) {
  const { values } = labels;
  const now = (name) => values[name] ?? recorded[name];
  // A correction that agrees with the recording is none.
  const correct = (name, value) => labels.set({ [name]: value === recorded[name] ? null : value });
  const judge = (keep) => () => {
    labels.set({ keep });
    next();
  };
  const keep = keyButton("Keep", "k", { id: "keep", className: "grow" });
  const reject = keyButton("Reject", "r", { id: "reject", className: "grow" });
  const outcome = element("span");
  const note = textArea("note", "Note", "t", values.note, (text) => labels.set({ note: text || null }));
  const language = textArea("language", "Instruction", "l", now("language"), (text) => {
    correct("language", text || recorded.language);
    language.value = now("language") ?? "";
  });
  const original = element("p.soft");

  function refresh() {
    keep.ariaPressed = values.keep === true;
    reject.ariaPressed = values.keep === false;
    fill(outcome, { true: "Succeeded", false: "Failed", null: "No success label" }[now("success")], typeof values.success === "boolean" && " (corrected)");
    fill(original, values.language && `Recorded: ${recorded.language ?? "no instruction"}`);
  }

  labels.addEventListener("change", refresh);
  refresh();
  const hint = () => element("p.warning.hint", {}, "Not saved yet: Enter saves, Esc cancels");
  const parts = [element("div.row", {}, keep, reject), keyButton(outcome, "s", { id: "success" }), language, hint(), original, note, hint()];
  return {
    node: element("div.card", {}, element("h2", {}, "Verdict"), parts),
    keys: {
      k: judge(true),
      r: judge(false),
      c: () => labels.set({ keep: null }),
      s: () => correct("success", !now("success")),
      t: () => note.focus(),
      l: () => language.focus(),
    },
  };
}

function textArea(id, name, key, value, store) {
  const box = element("textarea", { id, rows: 2, value: value ?? "", placeholder: `${name} (${key})`, title: name, ariaLabel: name });
  return draftBox(box, (text, changed) => changed && store(text.trim()));
}
