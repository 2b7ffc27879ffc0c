// Charts of the last hour, trend lines and bars.

/** @import { History, Point } from "./api.js" */

import { around, html, svg } from "./dom.js";
import { ago } from "./format.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {[keyof Point, string][]} series Each field, with the word after its value.
 * @property {(value: number) => string} format
 */

/** @typedef {{history: History, uptime: number, now: Point}} Course */

/** Plots are drawn in a square of this size, which is then stretched. */
const SIZE = 1000;
const CANVAS = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" };
/** More points than this would only draw noise, so neighbours are averaged. */
const MOST_POINTS = 180;

/** @type {{key: string | null, share: number}} */
let pointer = { key: null, share: 0 };

/**
 * Has a chart show the values under the pointer.
 *
 * @param {() => void} redraw
 */
export function followPointer(redraw) {
  document.addEventListener("pointermove", (event) => {
    const plot = around(event, "data-chart");
    if (!plot && !pointer.key) return;
    const { left = 0, width = 1 } = plot?.getBoundingClientRect() ?? {};
    const key = plot?.getAttribute("data-chart") ?? null;
    pointer = { key, share: (event.clientX - left) / width };
    redraw();
  });
}

/**
 * @param {string} key It tells this chart from the others on the page.
 * @param {Chart} chart
 * @param {Course} course
 */
export function chart(key, { title, series, format }, { history, uptime, now }) {
  const recorded = history.points.map((point, i) => ({ time: history.times[i] ?? 0, ...point }));
  const live = { time: uptime, ...now };
  const points = [...thin(recorded.filter(({ time }) => time < uptime)), live];
  const span = Math.max(30, uptime - (points[0] ?? live).time);
  const x = (/** @type {number} */ time) => SIZE * (1 - (uptime - time) / span);
  const peak = Math.max(...points.flatMap((point) => series.map(([field]) => point[field])));

  const wanted = pointer.key === key ? pointer.share * SIZE : SIZE;
  const distance = (/** @type {{time: number}} */ { time }) => Math.abs(x(time) - wanted);
  const shown = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  const values = series.map(([field, word]) =>
    html(
      `span.${field}`,
      {},
      html("b", {}, format(shown[field])),
      series.length > 1 ? html("i.dot") : " ",
      word,
    ),
  );
  const curves = series.map(([field]) => {
    const places = points.map((point) => ({ x: x(point.time), y: point[field] }));
    return svg(`g.${field}`, {}, ...curve(places, Math.max(peak, field === "seconds" ? 0.01 : 1)));
  });
  return html(
    "figure.chart",
    {},
    html("figcaption", {}, title, shown !== live && `, ${ago(uptime - shown.time)}`),
    html("p.values", {}, ...values),
    svg(
      "svg.plot",
      { ...CANVAS, "data-chart": key, role: "img", "aria-label": `${title} over time` },
      svg("path.rule", { d: `M0 ${SIZE}H${SIZE}` }),
      ...curves,
      shown !== live && svg("path.rule.pointer", { d: `M${x(shown.time)} 0V${SIZE}` }),
    ),
    html(
      "p.axis",
      {},
      html("span", {}, ago(span)),
      html("span", {}, peak > 0 && `peak ${format(peak)}`),
    ),
  );
}

/**
 * @param {(Point & {time: number})[]} points
 * @returns {(Point & {time: number})[]}
 */
function thin(points) {
  const size = Math.ceil(points.length / MOST_POINTS);
  return Array.from({ length: size && Math.ceil(points.length / size) }, (_, index) => {
    const run = points.slice(index * size, (index + 1) * size);
    const mean = (/** @type {keyof Point | "time"} */ field) =>
      run.reduce((sum, point) => sum + point[field], 0) / run.length;
    return {
      time: mean("time"),
      input: mean("input"),
      output: mean("output"),
      waiting: mean("waiting"),
      seconds: mean("seconds"),
    };
  });
}

/**
 * @param {{x: number, y: number}[]} places
 * @param {number} peak
 */
function curve(places, peak) {
  const height = (/** @type {number} */ y) => Math.round(SIZE * (1 - (peak && (0.94 * y) / peak)));
  const line = `M${places.map(({ x, y }) => `${x.toFixed(1)} ${height(y)}`).join("L")}`;
  const area = `${line}V${SIZE}H${places[0]?.x ?? 0}Z`;
  return [svg("path.area", { d: area }), svg("path.curve", { d: line })];
}

/** @param {number[]} values */
export function trend(values) {
  const places = values.map((y, index) => ({ x: (SIZE * index) / (values.length - 1), y }));
  return svg("svg.trend", CANVAS, ...(values.length > 1 ? curve(places, Math.max(...values)) : []));
}

/** @param {number} share From 0 to 1. */
export function bar(share) {
  const width = share > 0 ? Math.max(2, share * 100) : 0;
  return svg("svg.bar", {}, svg("rect", { width: `${width}%`, height: "100%" }));
}
