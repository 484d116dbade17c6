// A box that picks one of many names. A <select> would pick another at each letter that is typed.

import { element } from "./dom.js";
import { textBox } from "./keyboard.js";

let made = 0;

// `pick` may be called twice with one name.
export function picker(label, names, pick) {
  const options = element("datalist", { id: `names-${made++}` }, names.map((name) => new Option(name)));
  const box = element("input", { placeholder: label, ariaLabel: label, autocomplete: "off" });
  box.setAttribute("list", options.id);
  const fitting = () => names.filter((name) => name.toLowerCase().includes(box.value.toLowerCase()));
  const clear = () => (box.value = "");
  const enter = () => {
    if (!box.value) return;
    const found = names.includes(box.value) ? [box.value] : fitting();
    if (found.length !== 1) throw new Error(`${found.length || "No"} names have “${box.value}” in them; choose one from the list.`);
    clear();
    pick(found[0]);
  };
  box.addEventListener("input", (event) => {
    if (!names.includes(box.value)) return;
    if ((event.inputType ?? "insertReplacementText") === "insertReplacementText") {
      // Chosen from the list. While letters come, the box keeps the focus, or the next would be a key.
      enter();
      box.blur();
    } else if (!names.some((name) => name !== box.value && name.startsWith(box.value))) pick(box.value);
  });
  box.addEventListener("blur", clear);
  return element("span.picker", {}, textBox(box, enter, clear), options);
}
