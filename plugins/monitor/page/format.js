// Numbers as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const small = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** The gauges of a source's lag, the most telling first. */
export const LAGS = ["lag_events", "unread_bytes", "lag_seconds"];

/** @param {number} value */
export function count(value) {
  if (value < 10) return small.format(value);
  return (value < 100_000 ? whole : short).format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${count(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function time(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${whole.format(seconds * 1000)} ms`;
  if (seconds < 120) return `${count(seconds)} s`;
  if (seconds < 7200) return `${whole.format(seconds / 60)} min`;
  if (seconds < 172_800) return `${count(seconds / 3600)} h`;
  return `${count(seconds / 86_400)} days`;
}

/**
 * A mean delivery time, which is 0 while nothing is delivered.
 *
 * @param {number} seconds
 */
export function delay(seconds) {
  return seconds ? time(seconds) : "–";
}

/** @param {number} seconds */
export function ago(seconds) {
  return seconds < 1 ? "just now" : `${time(Math.round(seconds))} ago`;
}

/**
 * A gauge's value in the unit that its name gives.
 *
 * @param {string} name
 * @param {number} value
 */
export function gauge(name, value) {
  if (name.endsWith("_bytes")) return bytes(value);
  if (name.endsWith("_seconds")) return value ? time(value) : "0 s";
  if (name.endsWith("_time")) return new Date(value * 1000).toLocaleString();
  if (name === "connected") return value ? "yes" : "no";
  return name === "lag_events" ? plural(value, "event") : count(value);
}
