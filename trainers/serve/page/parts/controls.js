// A view's options. Each changes one parameter of the URL.

import { element } from "../lib/dom.js";
import { span } from "../lib/format.js";
import { changed, currentRoute, go, link } from "../lib/routes.js";
import { nameBox } from "./name_box.js";

export function controls(...fields) {
  return element("div", { class: "controls" }, fields);
}

/** A row of [value, label] options. The value "" is the default. */
export function choice(label, key, options) {
  const current = currentRoute().parameters[key] ?? "";
  const links = options.map(([value, text]) =>
    link(...changed({ [key]: value }), text, {
      id: `${key}-${value}`,
      "aria-current": value === current && "true",
    }),
  );
  return field(
    label,
    element("div", { class: "choice", role: "group", "aria-label": label }, links),
  );
}

/** One step, the window that was scored, and what a month is to a week. */
export function windowChoice({ window, step }) {
  const lengths = new Set([1, window, Math.round((window * 30) / 7)]);
  const options = [...lengths].map((n) => [n === window ? "" : String(n), span(n, step)]);
  return window !== null && choice("Looking ahead", "within", options);
}

export function relationBox(label = "Kind of event", placeholder = "Any") {
  const value = currentRoute().parameters.relation;
  const onChoose = (relation) => go(...changed({ relation }));
  const box = nameBox({ id: "relation", kind: "relation", label, placeholder, value, onChoose });
  return field(label, box);
}

export function field(label, control) {
  const caption = element("span", { class: "caption", "aria-hidden": "true" }, label);
  return element("div", { class: "field" }, caption, control);
}
