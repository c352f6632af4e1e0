// How well a CLKGE run has done, and how much it has kept of each snapshot.

import { percent, score, whole } from "../lib/format.js";
import { figures, heading, tableCard } from "../parts/sections.js";

export function snapshotsView(parameters, { answers, about: { test } }) {
  return [
    heading("Track record", "How the model ranks facts that were held out of its training."),
    figures(
      ["First answer right", percent(test["hits@1"]), `of ${whole(test.queries)} questions`],
      ["Right answer in the top ten", percent(test["hits@10"]), "without the other known answers"],
      ["Mean reciprocal rank", score(test.mrr), "1 is always first"],
    ),
    tableCard({
      title: "Snapshot by snapshot",
      note: "The mean reciprocal rank on each one's held-out facts. A fall means forgetting.",
      rows: answers,
      columns: [
        { label: "Snapshot", cell: (row) => row.snapshot },
        { label: "Entities", kind: "number", cell: (row) => whole(row.entities) },
        { label: "Relations", kind: "number wide", cell: (row) => whole(row.relations) },
        { label: "When learned", kind: "number", cell: (row) => score(row.mrr_when_learned) },
        { label: "Now", kind: "number", cell: (row) => score(row.mrr) },
      ],
    }),
  ];
}
