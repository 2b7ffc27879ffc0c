// The flow: sources, channels and sinks, joined by edges that move while events do.

/** @import { Part } from "./api.js" */
/** @import { Rates } from "./rates.js" */

import { bar, trend } from "./chart.js";
import { byId, html, svg, update } from "./dom.js";
import { count, gauge, plural, time } from "./format.js";
import { flows } from "./layout.js";
import { lagGauge } from "./rates.js";

/**
 * @typedef {object} Scene
 * @property {Part[]} parts
 * @property {Rates} rates
 * @property {Record<string, number[]>} trends
 * @property {string | undefined} chosen
 */

/** With more rows than this, each component gets one line. */
const MOST_ROOMY_ROWS = 6;
const TROUBLES = ["warning", "blocked", "stuck"];

/** @param {string} id */
export function link(id) {
  return `#${new URLSearchParams({ component: id })}`;
}

/** @param {Scene} scene */
export function drawGraph(scene) {
  const isStuck = (/** @type {Part[][]} */ flow) =>
    flow.flat().some(({ state }) => state === "stuck");
  // What is stuck must be in sight without scrolling.
  const columns = flows(scene.parts)
    .map((flow) => [flow.sources, flow.channels, flow.sinks])
    .sort((one, other) => Number(isStuck(other)) - Number(isStuck(one)));
  const rows = columns.reduce((sum, flow) => sum + Math.max(...flow.map((all) => all.length)), 0);
  const isCompact = rows > MOST_ROOMY_ROWS;
  const column = (/** @type {Part[]} */ parts) =>
    html("div.column", {}, ...parts.map((part) => node(part, scene, isCompact)));
  const headings = ["source", "channel", "sink"].map((kind) =>
    html("span", {}, plural(scene.parts.filter((part) => part.kind === kind).length, kind)),
  );
  byId("graph").classList.toggle("compact", isCompact);
  update(byId("headings"), ...headings);
  update(
    byId("flows"),
    ...columns.map((flow) => html("div.flow.columns", {}, ...flow.map(column))),
  );
  update(byId("edges"), ...edges(scene));
}

/**
 * @param {Part} part
 * @param {Scene} scene
 * @param {boolean} isCompact
 */
function node(part, { rates, trends, chosen }, isCompact) {
  const speed = rates.isKnown ? count(rates.of(part)) : "–";
  const rate = html("span.rate", {}, speed, html("small", {}, isCompact ? "/s" : " events/s"));
  const badge = TROUBLES.includes(part.state) && html("span.badge", {}, part.state);
  const aside = isCompact ? rate : html("span.plugin", {}, part.plugin);
  const [remark, fill] = [note(part, rates), part.backlog && bar(part.backlog.fill)];
  return html(
    `a.node.${part.state}`,
    {
      href: link(part.id),
      "data-id": part.id,
      "aria-current": part.id === chosen && "true",
      title: `${part.kind} ${part.name} (${part.plugin}): ${part.state}; ${remark}`,
    },
    html("div.row", {}, html("i.dot"), html("span.name", {}, part.name), badge || aside),
    !isCompact && html("div.row", {}, rate, trend(trends[part.id] ?? [])),
    isCompact ? fill : html("div.row", {}, html("span.note", {}, remark), fill),
  );
}

/**
 * The one thing most worth saying of a component.
 *
 * @param {Part} part
 * @param {Rates} rates
 */
function note(part, rates) {
  const { backlog, counts, state } = part;
  const lag = lagGauge(part);
  if ((state === "stuck" || state === "warning") && part.last_error?.text)
    return part.last_error.text;
  if (backlog) {
    return backlog.events ? `${count(backlog.events)} waiting` : "empty";
  }
  if (state === "finished") return `finished after ${plural(counts.events, "event")}`;
  if (lag) return part.gauges[lag] ? `${gauge(lag, part.gauges[lag])} behind` : "caught up";
  if (part.kind === "sink" && rates.of(part) > 0) {
    return `delivers in ${time(rates.point(part).seconds)}`;
  }
  return `${plural(counts.events, "event")} so far`;
}

/** @param {Scene} scene */
function edges({ parts, rates }) {
  const elements = byId("flows").querySelectorAll("a");
  const places = new Map([...elements].map((element) => [element.dataset.id, element]));
  return parts.flatMap((part) =>
    part.channels.flatMap((name) => {
      const channel = parts.find(({ id }) => id === `channel:${name}`);
      const [from, to] = part.kind === "source" ? [part, channel] : [channel, part];
      const [start, end] = [places.get(from?.id), places.get(to?.id)];
      if (!channel || !start || !end) return [];
      const d = path(start, end);
      const isMoving = rates.of(part) > 0 && (part.kind === "sink" || rates.of(channel) > 0);
      const isHeld = part.state === "stuck" || part.state === "blocked";
      const state = isMoving ? "flowing" : isHeld ? part.state : "idle";
      const optional = part.optional_channels.includes(name) ? "optional" : "";
      const line = svg(`path.edge.${state}.${optional}`, { d });
      return svg("g", {}, line, isMoving && svg("path.drops", { d }));
    }),
  );
}

/**
 * @param {HTMLElement} start
 * @param {HTMLElement} end
 */
function path(start, end) {
  const [x1, y1] = [start.offsetLeft + start.offsetWidth, start.offsetTop + start.offsetHeight / 2];
  const [x2, y2] = [end.offsetLeft, end.offsetTop + end.offsetHeight / 2];
  const middle = (x1 + x2) / 2;
  return `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`;
}
