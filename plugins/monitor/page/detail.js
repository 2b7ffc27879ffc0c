// The panel of the chosen component: its figures, its events and its settings.

/** @import { Inputs, Part } from "./api.js" */
/** @import { Chart, Course } from "./chart.js" */
/** @import { Child } from "./dom.js" */

import { bar, chart } from "./chart.js";
import { byId, html, update } from "./dom.js";
import { ago, bytes, count, delay, gauge, plural, time } from "./format.js";
import { lagGauge } from "./rates.js";
import { tokenForm } from "./token.js";

const TABS = { overview: "Overview", events: "Live events", settings: "Settings" };

/**
 * @param {Part} part
 * @param {string} tab
 * @param {Child[]} content
 */
export function drawDetail(part, tab, content) {
  const kind = `${part.plugin} ${part.kind}${part.group ? ` in group ${part.group}` : ""}`;
  const tabs = Object.entries(TABS).map(([name, title]) =>
    html("button", { "data-tab": name, "aria-pressed": String(name === tab) }, title),
  );
  update(
    byId("detail"),
    html(
      `div.title.${part.state}`,
      {},
      html("div", {}, html("h2", {}, part.name), html("p.muted", {}, kind)),
      html("span.badge", {}, part.state),
    ),
    html("div.tabs", {}, ...tabs),
    html("div.panel", {}, ...content),
  );
}

/**
 * @param {Part} part
 * @param {Course} course
 */
export function overview(part, course) {
  return [
    lastError(part),
    html(
      "div.pair",
      {},
      ...charts(part).map((one) => chart(`${part.id} ${one.title}`, one, course)),
    ),
    html("dl.figures", {}, ...figures(part)),
    part.inputs && inputs(part.inputs),
  ];
}

/** @param {[string, string][] | "refused" | undefined} pairs */
export function settings(pairs = []) {
  if (pairs === "refused") return [tokenForm()];
  const rows = pairs.flatMap(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]);
  return [html("dl.settings.cause", {}, ...rows)];
}

/** @param {Part} part */
function lastError({ last_error: error, state }) {
  if (!error) return undefined;
  return html(
    `div.error.${state === "flowing" ? "idle" : state}`,
    {},
    html("h3", {}, `Last error, ${ago(error.age)}`),
    error.text === null ? tokenForm() : html("p.cause", {}, error.text),
  );
}

/**
 * @param {Part} part
 * @returns {Chart[]}
 */
function charts(part) {
  const [title, format, lag] = ["Events a second", count, lagGauge(part)];
  switch (part.kind) {
    case "source": {
      /** @type {Chart} */
      const rate = { title, series: [["input", "read"]], format };
      if (!lag) return [rate];
      const field = lag === "lag_seconds" ? "seconds" : "waiting";
      return [rate, { title: "Lag", series: [[field, ""]], format: (value) => gauge(lag, value) }];
    }
    case "channel":
      return [
        {
          title,
          series: [
            ["input", "in"],
            ["output", "out"],
          ],
          format,
        },
        { title: "Backlog", series: [["waiting", "events"]], format },
      ];
    case "sink":
      return [
        { title, series: [["output", "stored"]], format },
        { title: "Delivery time", series: [["seconds", ""]], format: delay },
      ];
  }
}

/** @param {Part} part */
function figures(part) {
  const { kind, counts, backlog } = part;
  const gauges = Object.entries(part.gauges).filter(
    ([name]) => kind !== "source" || name !== lagGauge(part),
  );
  /** @type {(name: string, value: string, tone?: string) => Element} */
  const figure = (name, value, tone = "") =>
    html(`div.${tone}`, {}, html("dt", {}, name), html("dd", {}, value));
  /** @type {(name: string, value: number, tone?: string) => Element} */
  const mishaps = (name, value, tone = "warning") => figure(name, count(value), value ? tone : "");
  return [
    figure("events", count(counts.events)),
    figure("bytes", bytes(counts.bytes)),
    kind === "source" && figure("filtered out", count(counts.filtered)),
    backlog && figure("capacity", backlog.capacity === null ? "any" : count(backlog.capacity)),
    backlog && figure("fill", `${Math.round(backlog.fill * 100)}%`),
    backlog && figure("backlog size", bytes(backlog.bytes)),
    backlog && figure("oldest event", backlog.events ? time(backlog.age) : "none"),
    mishaps("errors", counts.errors),
    kind !== "channel" && mishaps("retries", counts.retries),
    mishaps("dead letters", counts.dead_letters),
    mishaps("dropped", counts.dropped, "stuck"),
    counts.rejected > 0 && mishaps("turned away", counts.rejected),
    ...gauges.map(([name, value]) => figure(name.replaceAll("_", " "), gauge(name, value))),
  ];
}

/** @param {Inputs} inputs */
function inputs({ gauge: unit, count: total, worst }) {
  const noun = unit === "unread_bytes" ? "file" : "partition";
  const most = worst[0]?.[1] || 1;
  const sorted = worst.toSorted(
    (one, other) => other[1] - one[1] || one[0].localeCompare(other[0]),
  );
  const rows = sorted.flatMap(([name, lag]) => [
    html("span.path", { title: name }, html("bdi", {}, name)),
    bar(lag / most),
    lag ? html("span", {}, gauge(unit, lag)) : html("span.muted", {}, "caught up"),
  ]);
  const shown = worst.length < total ? `the worst ${worst.length} of ` : "";
  return html(
    "section",
    {},
    html("h3", {}, `Lag in ${shown}${plural(total, noun)}`),
    html("div.inputs.waiting", {}, ...rows),
  );
}
