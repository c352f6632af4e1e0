// Numbers and times in plain words. A time is a date in UTC or, for data without dates, a number.

const LOCALE = "en-GB";
const DAY = { day: "numeric", month: "short", timeZone: "UTC" };
const TIME = { hour: "2-digit", minute: "2-digit" };
const SECONDS_IN = { year: 31_557_600, day: 86_400, hour: 3600, minute: 60 };

export function whole(value) {
  return Math.round(value).toLocaleString(LOCALE);
}

export function count(value) {
  if (value > 0 && value < 0.1) return "<0.1";
  return value < 10 ? value.toFixed(1) : whole(value);
}

export function percent(share) {
  return share === null || share === undefined ? "–" : `${Math.round(100 * share)}%`;
}

/** Nothing is shown as impossible or as certain. */
export function chance(probability) {
  if (probability < 0.01) return "<1%";
  return probability > 0.99 ? ">99%" : percent(probability);
}

export function score(value) {
  return value?.toFixed(3) ?? "–";
}

export function counted(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function moment(time, { year = true } = {}) {
  if (typeof time === "number") return `step ${time}`;
  return formatOf(time, year).format(dateOf(time));
}

/** The labels of an axis. They have years only if a day could otherwise mean two. */
export function moments(times) {
  const [first, last] = [times[0], times.at(-1)];
  const year = typeof first === "string" && dateOf(last) - dateOf(first) > 1000 * SECONDS_IN.year;
  return times.map((time) => moment(time, { year }));
}

export function period({ from, until }) {
  if (from === null) return "–";
  if (from === until) return moment(from);
  if (typeof from === "number") return `steps ${from}–${until}`;
  return formatOf(from, true).formatRange(dateOf(from), dateOf(until));
}

/** In the largest unit that it has at least two of. */
export function duration(seconds) {
  if (seconds < SECONDS_IN.minute) return "under a minute";
  const [unit, length] = Object.entries(SECONDS_IN).find(
    ([name, size]) => seconds >= 2 * size || name === "minute",
  );
  return counted(Math.round(seconds / length), unit);
}

export function lastEvent({ last_event: time, data_age_seconds: age }) {
  return age === null ? moment(time) : `${moment(time)} (${duration(age)} ago)`;
}

/** So many time steps, each as long as `step` says: "day", "15 minutes", or null without dates. */
export function span(steps, step) {
  const [, size, unit] = (step ?? "step").match(/^(\d*) ?([a-z]+?)s?$/);
  return counted(steps * Number(size || 1), unit);
}

function formatOf(time, year) {
  const options = { ...DAY, ...(year && { year: "numeric" }), ...(time.includes("T") && TIME) };
  return new Intl.DateTimeFormat(LOCALE, options);
}

function dateOf(time) {
  return new Date(time.includes("T") ? `${time}Z` : time);
}
