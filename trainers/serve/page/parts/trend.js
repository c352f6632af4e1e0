// The chart of past counts, which runs on into the outlook and its interval.

import { ask } from "../lib/api.js";
import { shape } from "../lib/dom.js";
import { count, counted, moments, percent, period, span, whole } from "../lib/format.js";
import { range } from "./events.js";
import { chart, dot, legend, line } from "./plots.js";
import { card } from "./sections.js";

/** A model without an outlook still has a history. */
export function askTrend({ within, ...question }, status) {
  if (status.about.window === null) return ask("history", question);
  return ask("trend", { ...question, within });
}

export function trendCard(title, { answers, about }, status, height = 260) {
  const { outlook } = about;
  // Where the data begins within a window, that window would look like a low.
  const past = answers.length > 1 && answers[0].covered < 1 ? answers.slice(1) : answers;
  const { evidence, ...ahead } = outlook ?? {};
  const rows = outlook ? [...past, ahead] : past;
  const note = about.steps
    ? `Reports in each window of ${span(about.steps, status.about.step)}.`
    : "Events in each period.";
  const drawing = chart({
    height,
    description: describe(past, outlook),
    labels: moments(rows.map((row) => row.from)),
    tips: rows.map(tip),
    highest: Math.max(
      ...rows.flatMap((row) => [row.count, row.high, row.expected]).filter(Boolean),
      1,
    ),
    tick: (value) => value.toLocaleString("en", { notation: "compact" }),
    draw: (scales) => [outlook && drawAhead(past, outlook, scales), drawPast(past, scales)],
  });
  const keys = legend(
    ["past", "Reported"],
    outlook && ["ahead", "Expected"],
    outlook && ["range", "80% range"],
    outlook && ["usual", "Usual"],
    past.some((row) => row.covered < 1) && ["missing", "Data missing"],
  );
  return card({ title, note, rows }, drawing, keys);
}

function drawPast(past, { x, y, band }) {
  const points = past.map((row, at) => row.count !== null && [x(at), y(row.count)]);
  return [
    past.map((row, at) => row.covered < 1 && band(at, { class: "missing" })),
    line(points, "past"),
    points.map((point) => point && dot(point, "past")),
  ];
}

function drawAhead(past, { low, high, expected, usual }, { x, y, left, right }) {
  const at = x(past.length);
  const last = past.at(-1)?.count ?? null;
  const start = last !== null && [x(past.length - 1), y(last)];
  const end = [at, y(expected)];
  return [
    line(
      [
        [left, y(usual)],
        [right, y(usual)],
      ],
      "usual",
    ),
    start && shape("polygon", { class: "fan", points: [start, [at, y(high)], [at, y(low)]] }),
    shape("line", { class: "range", x1: at, x2: at, y1: y(low), y2: y(high) }),
    line([start, end], "ahead"),
    dot(end, "ahead", 4.5),
  ];
}

function tip(row) {
  if ("expected" in row) return `${period(row)}: ${count(row.expected)} expected, ${range(row)}`;
  if (row.count === null) return `${period(row)}: unknown`;
  const gap = row.covered < 1 ? `, in the ${percent(row.covered)} that the files cover` : "";
  return `${period(row)}: ${whole(row.count)}${gap}`;
}

function describe(past, outlook) {
  const latest = [past.at(-1), outlook].filter(Boolean).map(tip).join(". ");
  return `The counts of ${counted(past.length, "period")}. ${latest}.`;
}
