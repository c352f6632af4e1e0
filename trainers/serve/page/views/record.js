// How well the forecaster has done, how fresh its data is, and what its numbers mean.

import { element } from "../lib/dom.js";
import {
  counted,
  duration,
  lastEvent,
  moment,
  moments,
  percent,
  period,
  span,
  whole,
} from "../lib/format.js";
import { sharesChart } from "../parts/plots.js";
import { card, figures, heading, sideBySide, tableCard, warnings } from "../parts/sections.js";

const HITS = "hits@10";

export function recordView(parameters, { answers, about }) {
  const updates = answers.filter((row) => row.kind === "update" && row.queries > 0);
  return [
    heading(
      "Track record",
      "How the model did on events that it had not seen: in naming who was acted on, or who acted, " +
        "and in its outlook. The baseline expects whatever has happened lately and often.",
    ),
    warnings(about),
    headline(
      answers.find((row) => row.kind === "test"),
      about,
    ),
    about.verdict && card({ title: "The verdict" }, element("p", {}, about.verdict)),
    updates.length > 1 && updatesCard(updates),
    sideBySide(dataCard(about), gapsCard(about)),
    sideBySide(meaningCard(about), reliabilityCard(about)),
    scoresCard(answers),
  ];
}

function headline(test, { outlook }) {
  const against = (label, key) => [
    label,
    percent(test[key]),
    `baseline: ${percent(test.baseline?.[key])}`,
  ];
  const pairs = outlook?.pairs;
  const gain = pairs && 1 - pairs.model.brier / pairs.half_life.brier;
  return figures(
    test && against("First answer right", "hits@1"),
    test && against("Right answer in the top ten", HITS),
    pairs && [
      "Error of the outlook's chances",
      `${percent(Math.abs(gain))} ${gain >= 0 ? "lower" : "higher"}`,
      "than the baseline's (Brier score)",
    ],
    pairs && [
      "Counts within their 80% range",
      percent(pairs.model.coverage_of_likely),
      "among the likely pairs",
    ],
  );
}

function updatesCard(updates) {
  const tips = updates.map(
    (row) => `${period(row)}: ${percent(row[HITS])}, baseline ${percent(row.baseline?.[HITS])}`,
  );
  return card(
    {
      title: "Since then, update by update",
      note: "How often the right answer was in the top ten.",
    },
    sharesChart({
      description: `The model and the baseline in ${counted(updates.length, "update")}. ${tips.at(-1)}.`,
      labels: moments(updates.map((row) => row.until)),
      tips,
      series: [
        ["baseline", "Baseline", updates.map((row) => row.baseline?.[HITS] ?? null)],
        ["past", "Model", updates.map((row) => row[HITS])],
      ],
    }),
  );
}

function meaningCard({ window, step }) {
  const term = (word, text) => [element("dt", {}, word), element("dd", {}, text)];
  const ofOutlook = window !== null && [
    term(
      "Chance",
      "Of at least one report in the window. Of ten things that are each given 70%, about seven " +
        "should happen.",
    ),
    term(
      "Expected, and its 80% range",
      "The mean number of reports. The true number should fall outside the range about one time " +
        "in five, or less. Three reports of one event count three times.",
    ),
    term(
      "Usual",
      `The mean of such a window over the last ${span(Math.round(90 * Math.max(1, window / 7)), step)}.`,
    ),
  ];
  const terms = [
    ofOutlook,
    term(
      "To whom? By whom?",
      "These chances add up to 100% over all actors. They say who it will be if the event " +
        "happens, and not whether it does.",
    ),
    term("Reports are not the world", "The model knows only what its feed has reported."),
  ];
  return card({ title: "What a probability means" }, element("dl", { class: "terms" }, terms));
}

/** The outlook's bins or, for a model without one, those of the forecast's first answer. */
function reliabilityCard({ outlook, uncertainty }) {
  const ofForecast = uncertainty?.reliability.map((bin) => ({
    probability: bin.probability,
    happened: bin["hits@1"],
    cells: bin.queries,
  }));
  const rows = outlook?.pairs?.reliability ?? ofForecast;
  if (!rows?.length) return null;
  const tips = rows.map(
    (row) =>
      `It said ${percent(row.probability)}, and ${percent(row.happened)} of ${whole(row.cells)} happened`,
  );
  const note = "Test cases, grouped by the chance that they were given. The lines should agree.";
  return card(
    { title: "What it said, and what happened", note, rows },
    sharesChart({
      description: tips.join(". "),
      labels: rows.map((row) => percent(row.probability)),
      tips,
      series: [
        ["baseline", "It said", rows.map((row) => row.probability)],
        ["past", "It happened", rows.map((row) => row.happened)],
      ],
    }),
  );
}

function dataCard(about) {
  const facts = {
    "Last event": lastEvent(about),
    "Last time step": about.last_step_is_whole ? "complete" : "incomplete: more may arrive",
    Size: `${counted(about.events, "event")} of ${counted(about.entities, "actor")}`,
    Model: `version ${about.model_version}, trained ${duration(about.model_age_seconds)} ago`,
    "Trained on events up to": moment(about.learned_until),
    "Checked for new data": `${counted(about.checked_seconds_ago, "second")} ago`,
  };
  const items = Object.entries(facts).map(([label, value]) => [
    element("dt", {}, label),
    element("dd", {}, value),
  ]);
  return card({ title: "How fresh the data is" }, element("dl", { class: "facts" }, items));
}

function gapsCard({ gaps, gap_count: all }) {
  const part = all > gaps.length ? ` These are the latest ${gaps.length} of ${whole(all)}.` : "";
  return tableCard({
    title: "Gaps in the data",
    note: `No file covers these times. They count as unknown, and not as quiet.${part}`,
    empty: "There is none: the files cover all the time from the first event to the last.",
    rows: gaps.toReversed(),
    columns: [
      { label: "From", cell: (gap) => moment(gap.from) },
      { label: "Until", cell: (gap) => moment(gap.until) },
    ],
  });
}

function scoresCard(answers) {
  const rows = answers.toReversed().map(({ baseline, ...own }) => ({
    ...own,
    baseline_mrr: baseline?.mrr,
    "baseline_hits@1": baseline?.["hits@1"],
    "baseline_hits@10": baseline?.[HITS],
  }));
  const share = (label, key, kind = "number") => ({
    label,
    kind,
    cell: (row) => percent(row[key]),
  });
  return tableCard({
    title: "All scores",
    note: "An update is scored on its new events before it learns from them.",
    rows,
    columns: [
      { label: "Events of", cell: (row) => period(row) + (row.kind === "test" ? " (test)" : "") },
      { label: "Questions", kind: "number wide", cell: (row) => whole(row.queries) },
      share("First right", "hits@1"),
      share("Baseline", "baseline_hits@1"),
      share("In top ten", HITS, "number wide"),
      share("Baseline", "baseline_hits@10", "number wide"),
    ],
  });
}
