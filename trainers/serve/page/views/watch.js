// The watch list, and what the last step has changed on it.

import { ask } from "../lib/api.js";
import { element, name, small } from "../lib/dom.js";
import { count, moment, period } from "../lib/format.js";
import { link } from "../lib/routes.js";
import { choice, controls, relationBox, windowChoice } from "../parts/controls.js";
import { CHANCE, EXPECTED, pairLink, USUAL } from "../parts/events.js";
import { legend, rangeBar } from "../parts/plots.js";
import { card, heading, notice, orObjection, tableCard, warnings } from "../parts/sections.js";
import { busiestView } from "./busiest.js";

const ROWS = 20;
const MOST_NAMED = 3;

export async function watchView(parameters, status) {
  if (status.about.window === null) {
    const why = notice("This model has no outlook, so there is no watch list. An update adds one.");
    return [await busiestView(parameters, status), why];
  }
  const { order, relation, within } = parameters;
  const rising = order !== "likely";
  const lead = rising
    ? "The pairs that are expected to rise furthest above their usual level."
    : "The pairs that are most likely to have an event.";
  return [
    heading("Watch list", lead),
    controls(
      choice("Order", "order", [
        ["", "Rising"],
        ["likely", "Most likely"],
      ]),
      windowChoice(status.about),
      relationBox(),
    ),
    await orObjection(async () => {
      const list = await ask("watch", { relation, within, rising, top: ROWS, evidence: 1 });
      return [warnings(list.about), changesCard(list), listCard(list)];
    }),
  ];
}

function changesCard({ answers, about }) {
  if (about.previous_from === null) return null;
  const shift = (row) => Math.abs(row.expected - row.previous_expected) / Math.sqrt(row.usual + 1);
  const movers = answers
    .filter(
      (row) => row.previous_rank !== null && count(row.expected) !== count(row.previous_expected),
    )
    .sort((a, b) => shift(b) - shift(a));
  const newcomers = answers.filter((row) => row.previous_rank === null);
  const change = (row) => `expected ${count(row.previous_expected)} → ${count(row.expected)}`;
  return card(
    { title: `What the events of ${moment(about.last_event)} changed` },
    element(
      "div",
      { class: "changes" },
      group("New on the list", newcomers, change),
      group("Moved most", movers, change),
      group("Left the list", about.left, (row) => `was no. ${row.previous_rank}`),
    ),
  );
}

function group(title, rows, remark) {
  const items = rows.map((row) => element("li", {}, pairLink(row), small(remark(row))));
  const others = items.splice(MOST_NAMED);
  const summary = element("summary", { class: "small" }, `${others.length} more`);
  return element(
    "div",
    { role: "group", "aria-label": title },
    element("h3", {}, title),
    items.length ? element("ul", {}, items) : small("None"),
    others.length > 0 && element("details", {}, summary, element("ul", {}, others)),
  );
}

function listCard({ answers, about }) {
  const latest = ([event]) =>
    event && small(`Last on ${moment(event.time, { year: false })}: `, name(event.relation));
  const highest = Math.max(1, ...answers.flatMap((row) => [row.high, row.expected, row.usual]));
  return tableCard({
    title: ["Outlook for ", period(about), about.relation && [": ", name(about.relation)]],
    note: [
      "The chance of at least one report, and how many are expected, with their 80% range. ",
      link("record", {}, "How far to trust it"),
    ],
    empty: "No pair has had such an event.",
    rows: answers,
    columns: [
      { label: "No.", kind: "rank wide", cell: (row) => row.rank },
      { label: "Pair", cell: (row) => [pairLink(row), latest(row.evidence)] },
      CHANCE,
      EXPECTED,
      USUAL,
      { label: "Against usual", kind: "drawing wide", cell: (row) => rangeBar(row, highest) },
      {
        label: "Moved",
        kind: "number wide",
        cell: (row) => about.previous_from !== null && move(row),
      },
    ],
    footer: element(
      "div",
      { class: "wide" },
      legend(["point ahead", "Expected"], ["range", "80% range"], ["tick", "Usual"]),
    ),
  });
}

function move({ rank, previous_rank: before }) {
  if (before === null) return element("span", { class: "badge" }, "new");
  if (before === rank) return small("–");
  return small(before > rank ? `up ${before - rank}` : `down ${rank - before}`);
}
