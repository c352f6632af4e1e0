// The start of a run that has no watch list: its busiest names.

import { ask } from "../lib/api.js";
import { name, small } from "../lib/dom.js";
import { whole } from "../lib/format.js";
import { link } from "../lib/routes.js";
import { shareBar } from "../parts/plots.js";
import { heading, tableCard } from "../parts/sections.js";

export async function busiestView(parameters, status) {
  const [view, title, unit] =
    status.about.learner === "clkge"
      ? ["entity", "Entities", "Facts"]
      : ["actor", "Actors", "Events"];
  const { answers, about } = await ask("names", { kind: "entity", top: 25 });
  const named = (row) => [
    link(view, { name: row.name }, name(row.label ?? row.name)),
    row.label && small(name(row.name)),
  ];
  return [
    heading(title, `Choose one of the ${whole(about.matches.entity)} here, or search above.`),
    tableCard({
      title: "The busiest",
      rows: answers,
      columns: [
        { label: "Name", cell: named },
        { label: "", kind: "drawing wide", cell: (row) => shareBar(row.count / answers[0].count) },
        { label: unit, kind: "number", cell: (row) => whole(row.count) },
      ],
    }),
  ];
}
