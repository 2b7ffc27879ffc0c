// Present rates, from the counts of the last few seconds.

/** @import { Counts, Kind, Part, Point, Status } from "./api.js" */

import { LAGS } from "./format.js";

const WINDOW_SECONDS = 4;

export class Rates {
  /** @type {Status[]} */
  #recent = [];

  /** @param {Status} status */
  add(status) {
    // Where the uptime has gone back, the agent was restarted.
    const earlier = this.#recent.filter(({ uptime }) => uptime < status.uptime);
    const fresh = earlier.filter(({ uptime }) => uptime > status.uptime - WINDOW_SECONDS);
    this.#recent = [...fresh, status];
  }

  get isKnown() {
    return this.#recent.length > 1;
  }

  /**
   * By how much a count grows in a second.
   *
   * @param {Part} part
   * @param {keyof Counts} name
   */
  of(part, name = "events") {
    const [first, last] = [this.#recent[0], this.#recent.at(-1)];
    const former = first?.components.find(({ id }) => id === part.id);
    if (!first || !last || !former || first === last) return 0;
    return Math.max(0, part.counts[name] - former.counts[name]) / (last.uptime - first.uptime);
  }

  /**
   * Where the charts of one component stand now.
   *
   * @param {Part} part
   * @returns {Point}
   */
  point(part) {
    const { kind, backlog, gauges } = part;
    const rate = this.of(part);
    if (kind === "sink") {
      const seconds = rate && this.of(part, "delivery_seconds") / rate;
      return { input: 0, output: rate, waiting: 0, seconds };
    }
    return {
      input: rate,
      output: this.of(part, "delivered"),
      waiting: backlog?.events ?? gauges.lag_events ?? gauges.unread_bytes ?? 0,
      seconds: backlog?.age ?? gauges.lag_seconds ?? 0,
    };
  }

  /**
   * The same for the whole agent.
   *
   * @param {Part[]} parts
   * @returns {Point}
   */
  total(parts) {
    /** @type {(kind: Kind, value: (point: Point) => number) => number} */
    const sum = (kind, value) =>
      parts.reduce((sum, part) => sum + (part.kind === kind ? value(this.point(part)) : 0), 0);
    const output = sum("sink", (point) => point.output);
    return {
      input: sum("source", (point) => point.input),
      output,
      waiting: sum("channel", (point) => point.waiting),
      seconds: output && sum("sink", (point) => point.seconds * point.output) / output,
    };
  }
}

/**
 * The name of the gauge that best tells how far a source is behind.
 *
 * @param {Part} part
 */
export function lagGauge({ gauges }) {
  return LAGS.find((name) => name in gauges);
}
