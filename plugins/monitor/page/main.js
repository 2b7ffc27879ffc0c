// Keeps what the agent has last said and what the operator has chosen, and draws the page from them.

/** @import { History, Part, Status } from "./api.js" */
/** @import { Chart } from "./chart.js" */

import * as api from "./api.js";
import { chart, followPointer } from "./chart.js";
import { drawDetail, overview, settings } from "./detail.js";
import { around, byId, html, update } from "./dom.js";
import { count, delay } from "./format.js";
import { drawGraph } from "./graph.js";
import { Rates } from "./rates.js";
import { Sampler } from "./sample.js";
import { setUpTheme } from "./theme.js";
import { onToken } from "./token.js";
import { drawSilence, drawVerdict } from "./verdict.js";

const POLL_MILLIS = 1000;
/** A rate needs two answers, so the second is asked for soon. */
const SECOND_POLL_MILLIS = 400;
const HISTORY_MILLIS = 5000;

/** @type {History} */
const NO_HISTORY = { times: [], points: [] };

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Events a second",
    series: [
      ["input", "in"],
      ["output", "out"],
    ],
    format: count,
  },
  { title: "Backlog", series: [["waiting", "events"]], format: count },
  { title: "Delivery time", series: [["seconds", "on average"]], format: delay },
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const rates = new Rates();
const sampler = new Sampler(draw);
/** @type {Status | undefined} */
let status;
/** @type {unknown} Why the last poll failed, if it did. */
let failure;
let whole = { history: NO_HISTORY, trends: {} };
/** @type {{id?: string, history?: History, settings?: [string, string][] | "refused"}} */
let details = {};
let historyDue = 0;
let tab = "overview";

/**
 * The component that the address names, or else the one most worth a look.
 *
 * @returns {Part | undefined}
 */
function chosen() {
  const named = new URLSearchParams(location.hash.slice(1)).get("component");
  const wishes = [named, status?.findings.find(({ stuck }) => stuck)?.component];
  const parts = status?.components ?? [];
  return wishes.map((wish) => parts.find(({ id }) => id === wish)).find(Boolean) ?? parts[0];
}

function draw() {
  main.hidden = !status;
  main.classList.toggle("stale", Boolean(failure));
  if (failure) drawSilence(failure instanceof api.Refused);
  if (!status) return;
  const { components: parts, uptime } = status;
  const [part, now] = [chosen(), rates.total(parts)];
  if (!failure) drawVerdict(status, now);
  const course = { history: whole.history, uptime, now };
  const cards = CHARTS.map((one) => html("div.card", {}, chart(one.title, one, course)));
  update(byId("charts"), ...cards);
  drawGraph({ parts, rates, trends: whole.trends, chosen: part?.id });
  if (part) drawDetail(part, tab, panel(part, uptime));
}

/**
 * @param {Part} part
 * @param {number} uptime
 */
function panel(part, uptime) {
  const own = details.id === part.id ? details : {};
  if (tab === "events") return sampler.view(part.kind);
  if (tab === "settings") return settings(own.settings);
  return overview(part, { history: own.history ?? NO_HISTORY, uptime, now: rates.point(part) });
}

/** Gets what changes slowly, if it is due or is of another component. */
async function loadHistory() {
  const id = chosen()?.id;
  if (!id || (id === details.id && performance.now() < historyDue)) return;
  historyDue = performance.now() + HISTORY_MILLIS;
  const refused = (/** @type {unknown} */ error) =>
    error instanceof api.Refused ? /** @type {const} */ ("refused") : undefined;
  const [history, trends, own, settings] = await Promise.all([
    api.history(),
    api.trends(),
    api.history(id),
    tab === "settings" ? api.settings(id).catch(refused) : undefined,
  ]);
  whole = { history, trends };
  details = { id, history: own, settings };
}

async function refresh() {
  sampler.watch(tab === "events" ? chosen()?.id : undefined);
  if (document.hidden && status) return;
  try {
    status = await api.status();
    rates.add(status);
    await loadHistory();
    failure = undefined;
  } catch (error) {
    failure = error;
  }
  draw();
}

/** Shows the operator's choice at once, and then gets what it needs. */
function react() {
  historyDue = 0;
  draw();
  refresh();
}

async function poll() {
  await refresh();
  setTimeout(poll, rates.isKnown || failure ? POLL_MILLIS : SECOND_POLL_MILLIS);
}

document.addEventListener("click", (event) => {
  const [button, pause] = [around(event, "data-tab"), around(event, "data-pause")];
  tab = button?.getAttribute("data-tab") ?? tab;
  if (pause) sampler.isPaused = !sampler.isPaused;
  if (button || pause) react();
});
addEventListener("hashchange", () => {
  react();
  // In a narrow window the panel lies below the graph.
  byId("detail").firstElementChild?.scrollIntoView({ block: "nearest" });
});
addEventListener("resize", draw);
onToken(() => {
  sampler.unlock();
  react();
});
followPointer(draw);
setUpTheme();
poll();
