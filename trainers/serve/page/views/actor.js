// One actor: its likely partners, what it may do with them, and why.

import { ask } from "../lib/api.js";
import { name, small } from "../lib/dom.js";
import { moment, period } from "../lib/format.js";
import { choice, controls, relationBox, windowChoice } from "../parts/controls.js";
import { CHANCE, eventLine, evidenceCard, EXPECTED, pairLink, USUAL } from "../parts/events.js";
import { shareBar } from "../parts/plots.js";
import { heading, orObjection, sideBySide, tableCard, warnings } from "../parts/sections.js";
import { askTrend, trendCard } from "../parts/trend.js";

const ROWS = 10;
const CHARTED_PARTNERS = 4;

export async function actorView({ name: actor, role, relation, within }, status) {
  if (!actor) throw new Error("This address names no actor.");
  const [own, other] = role === "object" ? ["object", "subject"] : ["subject", "object"];
  const question = { [own]: actor, relation, within };
  let title = actor;
  const content = await orObjection(async () => {
    const trend = await askTrend(question, status);
    title = trend.about[own];
    const total = trendCard("With anyone", trend, status, 200);
    if (status.about.window === null) {
      return [warnings(trend.about), total, relation && (await forecastCard(question))];
    }
    const { answers: partners, about } = await ask("outlook", {
      ...question,
      top: ROWS,
      no_self: true,
    });
    const closest = partners.slice(0, CHARTED_PARTNERS);
    const [charts, kinds] = await Promise.all([
      Promise.all(closest.map((row) => partnerChart(row, question, status))),
      likelyKinds(closest, within),
    ]);
    const likeliest = relation ?? kinds[0]?.relation;
    return [
      warnings(about),
      sideBySide(charts),
      sideBySide(partnersCard(partners, about, other), kindsCard(kinds, other)),
      total,
      sideBySide(
        likeliest && (await forecastCard({ ...question, relation: likeliest })),
        evidenceCard(closest),
      ),
    ];
  });
  const lead =
    own === "subject" ? "What this actor does to others." : "What others do to this actor.";
  return [
    heading(name(title), lead),
    controls(
      choice("Direction", "role", [
        ["", "It acts"],
        ["object", "It is acted on"],
      ]),
      windowChoice(status.about),
      relationBox(),
    ),
    content,
  ];
}

async function partnerChart(row, { relation, within }, status) {
  const trend = await askTrend(
    { subject: row.subject, object: row.object, relation, within },
    status,
  );
  return trendCard(pairLink(row), trend, status, 170);
}

async function likelyKinds(pairs, within) {
  const outlooks = await Promise.all(
    pairs.map(({ subject, object }) =>
      ask("outlook", { subject, object, within, top: ROWS, evidence: 0 }),
    ),
  );
  return outlooks
    .flatMap(({ answers }) => answers.slice(1)) // The first is the pair's total.
    .sort((a, b) => b.probability - a.probability)
    .slice(0, ROWS);
}

function partnersCard(rows, about, other) {
  const partner = (row) => pairLink(row, name(row[other]));
  return tableCard({
    title: "Likely partners",
    note: `For ${period(about)}.`,
    rows,
    columns: [{ label: "Partner", cell: partner }, CHANCE, EXPECTED, USUAL],
  });
}

function kindsCard(rows, other) {
  const kind = (row) => [
    pairLink(row, name(row.relation), { relation: row.relation }),
    small(other === "object" ? "to " : "by ", name(row[other])),
  ];
  return tableCard({
    title: "Likely kinds of event",
    note: "With the likeliest partners.",
    rows,
    columns: [{ label: "Kind", cell: kind }, CHANCE, EXPECTED, USUAL],
  });
}

function forecastCard({ subject, object, relation }) {
  return orObjection(async () => {
    const { answers, about } = await ask("forecast", { subject, object, relation, evidence: 1 });
    const pairOf = ({ entity }) => ({
      subject: about.subject ?? entity,
      object: about.object ?? entity,
    });
    const who = (row) => [
      pairLink(pairOf(row), name(row.entity), { relation: about.relation }),
      row.evidence.map((event) => small(eventLine(event))),
    ];
    return tableCard({
      title: [name(about.relation), subject ? ": to whom?" : ": by whom?"],
      note: `If it happens on ${moment(about.time)}. This does not say that it will.`,
      rows: answers,
      columns: [
        { label: "Actor", cell: who },
        { label: "", kind: "drawing wide", cell: (row) => shareBar(row.probability) },
        CHANCE,
      ],
    });
  });
}
