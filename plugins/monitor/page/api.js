// What the agent answers, and asking it. Times are in seconds.

/** @typedef {"source" | "channel" | "sink"} Kind */
/** @typedef {"idle" | "flowing" | "finished" | "warning" | "blocked" | "stuck"} State */

/**
 * @typedef {object} Counts
 * @property {number} events
 * @property {number} bytes
 * @property {number} delivered
 * @property {number} filtered
 * @property {number} dropped
 * @property {number} dead_letters
 * @property {number} rejected
 * @property {number} errors
 * @property {number} retries
 * @property {number} delivery_seconds
 */

/**
 * @typedef {object} Backlog
 * @property {number} events
 * @property {number} bytes
 * @property {number | null} capacity
 * @property {number} fill
 * @property {number} age
 */

/** @typedef {{gauge: string, count: number, worst: [string, number][]}} Inputs */

/**
 * @typedef {object} Part One component.
 * @property {string} id
 * @property {Kind} kind
 * @property {string} name
 * @property {string} plugin
 * @property {string[]} channels
 * @property {string[]} optional_channels
 * @property {string | null} group
 * @property {State} state
 * @property {Counts} counts
 * @property {Backlog | null} backlog
 * @property {Record<string, number>} gauges
 * @property {Inputs | null} inputs
 * @property {{age: number, text: string | null} | null} last_error
 */

/**
 * @typedef {object} Finding
 * @property {string | null} component
 * @property {boolean} stuck
 * @property {string} problem
 * @property {string | null} cause
 * @property {string | null} effect
 */

/**
 * @typedef {object} Status
 * @property {string} agent
 * @property {string} host
 * @property {string} version
 * @property {number} uptime
 * @property {State} state
 * @property {Finding[]} findings
 * @property {Part[]} components
 */

/** @typedef {{input: number, output: number, waiting: number, seconds: number}} Point */
/** @typedef {{times: number[], points: Point[]}} History */

/**
 * @typedef {object} Sample
 * @property {number} received In milliseconds since 1970.
 * @property {Record<string, string>} headers
 * @property {string} body
 * @property {number} [cut_from]
 */

const TOKEN = "flumen-token";
const PATIENCE_MILLIS = 8000;

/** The agent wants its token. */
export class Refused extends Error {}

/** @param {string} token */
export function setToken(token) {
  // A header can hold nothing else, and neither can the right token.
  sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
}

export function hasToken() {
  return Boolean(sessionStorage.getItem(TOKEN));
}

/**
 * @param {string} path
 * @param {string | undefined} component
 * @param {AbortSignal} signal
 */
async function ask(path, component, signal = AbortSignal.timeout(PATIENCE_MILLIS)) {
  const query = component ? `?${new URLSearchParams({ component })}` : "";
  const headers = new Headers();
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const response = await fetch(`api/${path}${query}`, { headers, signal });
  if (response.status === 401 || response.status === 403) throw new Refused();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * @param {string} path
 * @param {string} [component]
 */
async function json(path, component) {
  return (await ask(path, component)).json();
}

/** @type {() => Promise<Status>} */
export const status = () => json("status");

/** @type {(component?: string) => Promise<History>} */
export const history = (component) => json("history", component);

/** @type {() => Promise<Record<string, number[]>>} */
export const trends = () => json("trends");

/** @type {(component: string) => Promise<[string, string][]>} */
export const settings = (component) => json("settings", component);

/**
 * What passes a component, in the lots in which it arrives.
 *
 * @param {string} component
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<(Sample | {skipped: number})[]>}
 */
export async function* tap(component, signal) {
  const { body } = await ask("tap", component, signal);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}
