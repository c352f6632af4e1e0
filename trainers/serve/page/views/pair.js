// What one actor has done, and is expected to do, to another.

import { ask } from "../lib/api.js";
import { name } from "../lib/dom.js";
import { chance, count, period } from "../lib/format.js";
import { controls, relationBox, windowChoice } from "../parts/controls.js";
import {
  actorLink,
  arrow,
  CHANCE,
  evidenceCard,
  EXPECTED,
  pairLink,
  range,
  USUAL,
} from "../parts/events.js";
import {
  figures,
  heading,
  orObjection,
  sideBySide,
  tableCard,
  warnings,
} from "../parts/sections.js";
import { askTrend, trendCard } from "../parts/trend.js";

export async function pairView({ subject, object, relation, within }, status) {
  if (!(subject && object)) throw new Error("This address lacks one of the pair's two actors.");
  const question = { subject, object, relation, within };
  const reverse = pairLink({ subject: object, object: subject }, "See the other direction");
  return [
    heading(
      [actorLink(subject), arrow(), actorLink(object)],
      "What the first does to the second. ",
      reverse,
    ),
    controls(windowChoice(status.about), relationBox()),
    await orObjection(async () => {
      const trend = await askTrend(question, status);
      // A history, which stands in where there is no outlook, has no label for its relations.
      const kinds = trend.about.relation ?? trend.about.relations.join(" + ");
      const title = kinds ? name(kinds) : "All kinds of event";
      const chart = trendCard(title, trend, status);
      if (!trend.about.outlook) return [warnings(trend.about), chart];
      const [chosen, byRelation] = await Promise.all([
        ask("outlook", { ...question, top: 1, evidence: 10 }),
        ask("outlook", { subject, object, within, top: 7, evidence: 0 }),
      ]);
      return [
        warnings(trend.about),
        headline(trend.about.outlook),
        chart,
        sideBySide(relationsCard(byRelation), evidenceCard(chosen.answers.slice(0, 1))),
      ];
    }),
  ];
}

function headline(row) {
  return figures(
    ["Chance of a report", chance(row.probability), period(row)],
    ["Expected reports", count(row.expected), `80% range: ${range(row)}`],
    ["Usual", count(row.usual), "in such a window, lately"],
  );
}

function relationsCard({ answers, about }) {
  const kind = (row) => pairLink(row, name(row.relation), { relation: row.relation });
  return tableCard({
    title: "Likely kinds of event",
    note: `For ${period(about)}.`,
    rows: answers.slice(1), // The first is the pair's total.
    columns: [{ label: "Kind", cell: kind }, CHANCE, EXPECTED, USUAL],
  });
}
