// The pieces that a view is laid out with.

import { BadQuestion } from "../lib/api.js";
import { download } from "../lib/csv.js";
import { element, small } from "../lib/dom.js";

export function heading(title, ...lead) {
  return element(
    "header",
    { class: "heading" },
    element("h1", { tabindex: -1 }, title),
    element("p", {}, lead),
  );
}

/** A titled box. With `rows`, it offers them as a CSV file. */
export function card({ title, note, rows }, ...content) {
  const label = element("h2", {}, title);
  const onclick = () => download(label.textContent, rows);
  const attributes = { class: "quiet", onclick, "aria-label": `CSV of ${label.textContent}` };
  return element(
    "section",
    { class: "card", "aria-label": label.textContent },
    element("header", {}, label, rows?.length > 0 && element("button", attributes, "CSV")),
    note && element("p", { class: "note" }, note),
    content,
  );
}

/**
 * A card with a table. A column has a `label` and makes the `cell` of a row. Its `kind` may say
 * "number", to align it, and "wide", to leave it out on a phone.
 */
export function tableCard({ title, note, rows, columns, empty, footer }) {
  if (!rows.length) return card({ title, note: empty ?? "There is nothing to show." });
  const head = columns.map(({ label, kind }) =>
    element("th", { class: kind, scope: "col" }, label),
  );
  const body = rows.map((row) =>
    element(
      "tr",
      {},
      columns.map(({ cell, kind }) => element("td", { class: kind }, cell(row))),
    ),
  );
  const table = element(
    "table",
    {},
    element("thead", {}, element("tr", {}, head)),
    element("tbody", {}, body),
  );
  return card({ title, note, rows }, element("div", { class: "scrolls" }, table), footer);
}

/** Headline figures, each as [label, value, remark]. */
export function figures(...entries) {
  const items = entries
    .filter(Boolean)
    .map(([label, value, remark]) =>
      element("div", {}, element("dt", {}, label), element("dd", {}, value, small(remark))),
    );
  return element("dl", { class: "figures" }, items);
}

export function sideBySide(...cards) {
  return element("div", { class: "side-by-side" }, cards);
}

export function notice(...content) {
  return element("p", { class: "notice", role: "alert" }, content);
}

export function warnings(...abouts) {
  const texts = [...new Set(abouts.flatMap((about) => about.warnings))];
  const items = texts.map((text) => element("li", {}, text));
  return items.length > 0 && element("ul", { class: "notice", "aria-label": "Warnings" }, items);
}

/** What `build` makes, or the server's objection, so that the controls above stay in reach. */
export async function orObjection(build) {
  try {
    return await build();
  } catch (error) {
    if (error instanceof BadQuestion) return notice(error.message);
    throw error;
  }
}
