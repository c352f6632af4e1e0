// What charts share: a frame with axes that fits its place, a legend, and bars inside table cells.

import { element, shape } from "../lib/dom.js";
import { percent } from "../lib/format.js";

const MARGIN = { top: 12, right: 8, bottom: 26, left: 44 };
const LABEL_WIDTH = 96;

/**
 * A chart with one column for each of `labels`, and values from 0 to at least `highest`.
 * `draw` gets the scales and returns the marks. `tips` has a text for each column.
 */
export function chart({ description, height, labels, tips, highest, tick, least = 1, draw }) {
  const figure = element("div", { class: "chart", role: "img", "aria-label": description });
  figure.style.height = `${height}px`;
  // It is drawn in the screen's own pixels, so that its text has the same size on a phone.
  new ResizeObserver(() => {
    if (figure.clientWidth) figure.replaceChildren(drawing(figure.clientWidth));
  }).observe(figure);

  function drawing(width) {
    const interval = Math.max(roundInterval(highest / 5), least);
    const lines = Math.max(Math.ceil(highest / interval), 1);
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const column = (right - left) / labels.length;
    const x = (position) => left + (position + 0.5) * column;
    const y = (value) => bottom - (value / (lines * interval)) * (bottom - top);
    const band = (position, attributes, ...children) => {
      const place = { x: x(position - 0.5), y: top, width: column, height: bottom - top };
      return shape("rect", { ...place, ...attributes }, children);
    };

    const grid = Array.from({ length: lines + 1 }, (_, line) => line * interval).map((value) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, tick(value)),
    ]);
    // The labels are counted from the last one, which matters most.
    const every = Math.ceil(LABEL_WIDTH / column);
    const times = labels.map((label, position) => {
      const place = { x: Math.min(x(position), width - 4 * label.length), y: height - 6 };
      const isShown = (labels.length - 1 - position) % every === 0;
      return isShown && shape("text", { ...place, "text-anchor": "middle" }, label);
    });
    const hovers = tips.map((tip, at) => band(at, { class: "hover" }, shape("title", {}, tip)));
    return shape("svg", { width, height }, grid, times, draw({ x, y, band, left, right }), hovers);
  }

  return figure;
}

/** Lines of shares from 0 to 1, with their legend. Each of `series` is [kind, text, shares]. */
export function sharesChart({ series, ...frame }) {
  const draw = ({ x, y }) =>
    series.map(([kind, , shares]) => {
      const points = shares.map((share, at) => share !== null && [x(at), y(share)]);
      return [line(points, kind), points.map((point) => point && dot(point, kind))];
    });
  const highest = Math.max(...series.flatMap(([, , shares]) => shares));
  return [
    chart({ ...frame, height: 220, highest, least: 0.05, tick: percent, draw }),
    legend(...series),
  ];
}

/** A line through [x, y] points, which breaks at each null. */
export function line(points, kind) {
  const moves = points.map((point, at) => (point ? `${points[at - 1] ? "L" : "M"}${point}` : ""));
  return shape("path", { class: `line ${kind}`, d: moves.join("") });
}

export function dot([cx, cy], kind, r = 2.5) {
  return shape("circle", { class: `dot ${kind}`, cx, cy, r });
}

/** Entries are [kind, text]. */
export function legend(...entries) {
  const items = entries
    .filter(Boolean)
    .map(([kind, text]) => element("li", {}, element("span", { class: `key ${kind}` }), text));
  return element("ul", { class: "legend" }, items);
}

export function shareBar(share) {
  return cellDrawing(
    shape("rect", { class: "track", y: 5, width: "100%", height: 6, rx: 3 }),
    shape("rect", { class: "share", y: 5, width: `${100 * share}%`, height: 6, rx: 3 }),
  );
}

/** An outlook's interval and its expected count, with the usual count as a tick. */
export function rangeBar({ low, high, expected, usual }, highest) {
  const at = (value) => `${4 + (92 * value) / highest}%`;
  const across = (from, to, kind) =>
    shape("line", { class: kind, x1: at(from), x2: at(to), y1: 8, y2: 8 });
  return cellDrawing(
    shape("line", { class: "grid", x1: "4%", x2: "96%", y1: 8, y2: 8 }),
    across(low, high, "range"),
    shape("line", { class: "tick", x1: at(usual), x2: at(usual), y1: 1, y2: 15 }),
    dot([at(expected), 8], "ahead", 4),
  );
}

function cellDrawing(...marks) {
  return shape("svg", { class: "bar", height: 16, "aria-hidden": "true" }, marks);
}

/** The next of 1, 2, 5, 10, 20... */
function roundInterval(rough) {
  const power = 10 ** Math.floor(Math.log10(rough || 1));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}
