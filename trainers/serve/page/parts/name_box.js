// A field that suggests the data's names as one types. It follows ARIA's combobox pattern.

import { ask } from "../lib/api.js";
import { element, name, small } from "../lib/dom.js";
import { whole } from "../lib/format.js";

const PAUSE_MILLISECONDS = 120;
const SUGGESTIONS = 8;
const LONGEST_SEARCH = 200;

/**
 * `kind` is "entity" or "relation". `onChoose` gets a suggestion, or whatever was typed, since the
 * server also understands ordinary words. A box that `clears` is a search, and not a setting.
 */
export function nameBox({ id, kind, label, placeholder = label, value = "", onChoose, clears }) {
  let found = [];
  let active = -1;
  let timer;
  let latestSearch = 0;

  const list = element("ul", {
    id: `${id}-list`,
    role: "listbox",
    "aria-label": label,
    hidden: "",
  });
  const input = element("input", {
    id,
    value,
    placeholder,
    type: "search",
    role: "combobox",
    autocomplete: "off",
    spellcheck: "false",
    "aria-label": label,
    "aria-controls": list.id,
    "aria-autocomplete": "list",
    "aria-expanded": "false",
    oninput: onInput,
    onkeydown: onKey,
    onclick: suggest,
    onblur: close,
  });

  function onInput(event) {
    cancelSearch();
    highlight(-1);
    // The field's own button to empty it sends no `inputType`.
    if (!input.value && !event.inputType && !clears) choose("");
    else timer = setTimeout(suggest, PAUSE_MILLISECONDS);
  }

  function onKey(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move && list.hidden) suggest();
    else if (move) highlight(Math.min(Math.max(active + move, 0), found.length - 1));
    else if (event.key === "Enter") choose(found[active]?.name ?? input.value.trim());
    else if (event.key === "Escape" && !list.hidden) close();
    else return;
    event.preventDefault();
  }

  async function suggest() {
    const number = ++latestSearch;
    const text = input.value.slice(0, LONGEST_SEARCH);
    const reply = await ask("names", { text, kind, top: SUGGESTIONS }).catch(() => null);
    if (number !== latestSearch) return;
    found = reply?.answers ?? [];
    const nothing = element(
      "li",
      { class: "note" },
      reply ? "No name fits." : "The search failed.",
    );
    list.replaceChildren(...(found.length ? found.map(option) : [nothing]));
    open(true);
    highlight(clears && text && found.length ? 0 : -1);
  }

  function option(row, position) {
    // A click would come after the field has lost the focus, and closed the list.
    const onmousedown = (event) => {
      event.preventDefault();
      choose(row.name);
    };
    const attributes = { id: `${id}-${position}`, role: "option", onmousedown };
    return element("li", attributes, name(row.label ?? row.name), small(whole(row.count)));
  }

  function highlight(position) {
    active = position;
    for (const [at, item] of list.querySelectorAll("[role=option]").entries()) {
      item.setAttribute("aria-selected", at === active);
    }
    input.setAttribute("aria-activedescendant", active < 0 ? "" : `${id}-${active}`);
  }

  function choose(text) {
    close();
    input.value = clears ? "" : text;
    if (text || !clears) onChoose(text);
  }

  function cancelSearch() {
    clearTimeout(timer);
    latestSearch += 1;
  }

  function close() {
    cancelSearch();
    highlight(-1);
    open(false);
  }

  function open(isOpen) {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  return element("div", { class: "name-box" }, input, list);
}
