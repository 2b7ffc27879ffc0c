// The top of the page: whether data is flowing, and if not, where it is stuck and why.

/** @import { Finding, Point, Status } from "./api.js" */

import { byId, html, svg, update } from "./dom.js";
import { count, plural, time } from "./format.js";
import { link } from "./graph.js";
import { tokenForm } from "./token.js";

const SIGNS = {
  flowing: "M12.5 20.5l5 5 10-11",
  idle: "M16 14v12M24 14v12",
  stuck: "M20 12v10M20 28v.01",
};

/**
 * @param {Status} status
 * @param {Point} now
 */
export function drawVerdict(status, now) {
  const { agent, host, uptime, version, state, findings } = status;
  const stuck = findings.filter((finding) => finding.stuck).length;
  const rest = now.output > 0 ? `Other flows deliver ${count(now.output)} events a second.` : "";
  const waiting = now.waiting ? `a backlog of ${plural(now.waiting, "event")}` : "no backlog";
  const sign = state === "stuck" || state === "flowing" ? state : "idle";
  const [title, text] = {
    stuck: [
      stuck > 1 ? `Stuck in ${stuck} places` : "A flow is stuck",
      rest || "Nothing is being delivered.",
    ],
    flowing: [
      "Data is flowing",
      `${count(now.input)} events a second in, ${count(now.output)} out, with ${waiting}.`,
    ],
    idle: ["Idle", "Nothing is stuck, but no events are coming in or going out."],
  }[sign];
  const warnings = stuck ? 0 : findings.length;
  const caveat = warnings ? `, with ${plural(warnings, "warning")}` : "";
  document.title = `${agent} is ${state} · flumen`;
  const facts = ` on ${host} · up ${time(Math.ceil(uptime))} · version ${version}`;
  update(byId("agent"), html("strong", {}, agent), facts);
  update(
    byId("verdict"),
    headline(sign, title + caveat, text, warnings ? "warning" : sign),
    html("div.findings", {}, ...findings.map(finding)),
  );
}

/** @param {boolean} needsToken */
export function drawSilence(needsToken) {
  document.title = "No answer · flumen";
  const [title, text] = needsToken
    ? ["Locked", "The agent does not know itself by this name. Open it as localhost, or unlock it."]
    : ["The agent does not answer", "It may have stopped. This page goes on when it is back."];
  update(byId("verdict"), headline("stuck", title, text), needsToken && tokenForm());
}

/**
 * @param {keyof typeof SIGNS} sign
 * @param {string | undefined} title
 * @param {string | undefined} text
 * @param {string} tone
 */
function headline(sign, title, text, tone = sign) {
  return html(
    `div.headline.${tone}`,
    {},
    svg("svg", { viewBox: "0 0 40 40", "aria-hidden": "true" }, svg("path", { d: SIGNS[sign] })),
    html("div", {}, html("h2", { "aria-live": "polite" }, title), html("p.muted", {}, text)),
  );
}

/** @param {Finding} finding */
function finding({ component, stuck, problem, cause, effect }) {
  const sentence = problem.charAt(0).toUpperCase() + problem.slice(1);
  return html(
    `div.finding.${stuck ? "stuck" : "warning"}`,
    {},
    html("i.dot"),
    html("p.problem", {}, component ? html("a", { href: link(component) }, sentence) : sentence),
    html("div", {}, cause && html("p.cause", {}, cause), effect && html("p.muted", {}, effect)),
  );
}
