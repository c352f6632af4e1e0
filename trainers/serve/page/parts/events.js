// Actors, pairs and events, as they appear in tables.

import { element, name, small } from "../lib/dom.js";
import { chance, count, moment, whole } from "../lib/format.js";
import { currentRoute, link } from "../lib/routes.js";
import { tableCard } from "./sections.js";

export const CHANCE = { label: "Chance", kind: "number", cell: (row) => chance(row.probability) };
export const USUAL = { label: "Usual", kind: "number", cell: (row) => count(row.usual) };
export const EXPECTED = {
  label: "Expected",
  kind: "number",
  cell: (row) => [element("strong", {}, count(row.expected)), small(range(row))],
};

export function range({ low, high }) {
  return low === high ? whole(low) : `${whole(low)}–${whole(high)}`;
}

export function actorLink(actor) {
  return link("actor", { name: actor }, name(actor));
}

/** It keeps the kind of event and the window that the reader has chosen. */
export function pairLink(
  { subject, object },
  content = pairName({ subject, object }),
  changes = {},
) {
  const { relation, within } = currentRoute().parameters;
  return link("pair", { subject, object, relation, within, ...changes }, content);
}

export function pairName({ subject, object }) {
  return [name(subject), arrow(), name(object)];
}

export function arrow() {
  return element("span", { class: "arrow" }, " → ");
}

export function eventLine(event) {
  const when = moment(event.time, { year: false });
  return [
    when,
    ": ",
    name(event.subject),
    arrow(),
    name(event.relation),
    arrow(),
    name(event.object),
  ];
}

/** The evidence of some rows of an outlook, each event once and the latest first. */
export function evidenceCard(rows) {
  const isOfOnlyPair = (event) => rows.length === 1 && event.subject === rows[0].subject;
  const byKey = new Map(rows.flatMap((row) => row.evidence).map((e) => [JSON.stringify(e), e]));
  const events = [...byKey.values()].sort((a, b) => (a.time < b.time) - (a.time > b.time));
  const hasSources = events.some((event) => event.links.length);
  const what = (event) => [
    name(event.relation),
    !isOfOnlyPair(event) && small(actorLink(event.subject), arrow(), actorLink(event.object)),
    hasSources && small(event.links.map((text) => [source(text), " "])),
  ];
  return tableCard({
    title: "Evidence",
    note: hasSources ? "The latest events, with their sources." : "The latest events.",
    empty: "No event is on record.",
    rows: events,
    columns: [
      { label: "When", kind: "time", cell: (event) => moment(event.time) },
      { label: "What", cell: what },
      { label: "Reports", kind: "number", cell: (event) => whole(event.count) },
    ],
  });
}

/** Sources come from the feed. Any but a web address stays text, or a click could run it. */
function source(text) {
  const url = URL.canParse(text) ? new URL(text) : null;
  if (!["http:", "https:"].includes(url?.protocol)) return name(text);
  const attributes = { href: url.href, target: "_blank", rel: "noopener noreferrer" };
  return element("a", { class: "source", ...attributes }, url.hostname.replace(/^www\./, ""));
}
