// Rows as a CSV file, with every field that the server has given and at full precision.

import { element } from "./dom.js";

const FORMULA = /^(\s*[=+\-@]|[\t\r])/;
const BYTE_ORDER_MARK = "\ufeff"; // Without it, spreadsheets misread accents.

export function download(title, rows) {
  const file = new Blob([BYTE_ORDER_MARK, csvOf(rows)], { type: "text/csv" });
  const href = URL.createObjectURL(file);
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["table"];
  element("a", { href, download: `${words.join("-")}.csv` }).click();
  URL.revokeObjectURL(href);
}

function csvOf(rows) {
  const headings = [...new Set(rows.flatMap(Object.keys))];
  const lines = [headings, ...rows.map((row) => headings.map((heading) => row[heading]))];
  return lines.map((line) => `${line.map(cellOf).join(",")}\r\n`).join("");
}

function cellOf(value) {
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  const text = textOf(value);
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function textOf(value) {
  if (value === null || value === undefined) return "";
  if (Array.isArray(value)) return value.map(textOf).join("; ");
  if (typeof value !== "object") return String(value);
  return Object.values(value).map(textOf).filter(Boolean).join(" | ");
}
