// One entity of a CLKGE run: the facts that it may be in, and its neighbours.

import { ask } from "../lib/api.js";
import { element, name, small } from "../lib/dom.js";
import { changed, link } from "../lib/routes.js";
import { choice, controls, relationBox } from "../parts/controls.js";
import { arrow } from "../parts/events.js";
import { shareBar } from "../parts/plots.js";
import { card, heading, orObjection, sideBySide, tableCard, warnings } from "../parts/sections.js";

const ROWS = 15;
const RANK = { label: "No.", kind: "rank", cell: (row) => row.rank };
const ENTITY = {
  label: "Entity",
  cell: (row) => [
    link("entity", { name: row.entity }, name(row.label ?? row.entity)),
    row.label && small(name(row.entity)),
  ],
};

export async function entityView({ name: asked, relation, role, facts }) {
  const neighbours = await ask("neighbours", { entity: asked, top: ROWS });
  const { entity } = neighbours.about;
  const question = {
    [role === "tail" ? "tail" : "head"]: entity,
    relation,
    hide_known: facts === "new",
    top: ROWS,
  };
  return [
    heading(
      labelled(entity, neighbours.about),
      "What the model predicts of it, and what is like it.",
    ),
    controls(
      relationBox("Relation", "Choose one"),
      choice("Direction", "role", [
        ["", "From it"],
        ["tail", "To it"],
      ]),
      choice("Facts", "facts", [
        ["", "All"],
        ["new", "Only new ones"],
      ]),
    ),
    warnings(neighbours.about),
    sideBySide(
      await (relation ? orObjection(() => predictionsCard(question)) : relationsCard()),
      neighboursCard(neighbours),
    ),
  ];
}

async function predictionsCard(question) {
  const { answers, about } = await ask("predict", question);
  const [head, relation, tail] = [about.head, about.relation, about.tail].map((text) =>
    text === null ? "?" : labelled(text, about),
  );
  return tableCard({
    title: [head, arrow(), relation, arrow(), tail],
    note: "A score orders the answers to this one question. It is not a probability.",
    rows: answers,
    columns: [
      RANK,
      ENTITY,
      {
        label: "Fact",
        cell: (row) => (row.known ? small("known") : element("span", { class: "badge" }, "new")),
      },
      { label: "Score", kind: "number", cell: (row) => row.score.toFixed(2) },
    ],
  });
}

async function relationsCard() {
  const { answers } = await ask("names", { kind: "relation", top: ROWS });
  const items = answers.map((row) =>
    element("li", {}, link(...changed({ relation: row.name }), name(row.label ?? row.name))),
  );
  return card(
    { title: "Predictions", note: "Choose a relation. These are the graph's most common ones." },
    element("ul", { class: "links" }, items),
  );
}

function neighboursCard({ answers }) {
  return tableCard({
    title: "Neighbours",
    note: "They play like roles in the graph, and need not share a fact.",
    rows: answers,
    columns: [
      RANK,
      ENTITY,
      { label: "", kind: "drawing wide", cell: (row) => shareBar(Math.max(row.similarity, 0)) },
      { label: "Similarity", kind: "number", cell: (row) => row.similarity.toFixed(2) },
    ],
  });
}

function labelled(text, { labels }) {
  return name(Object.hasOwn(labels, text) ? labels[text] : text);
}
