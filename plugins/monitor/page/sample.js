// A live sample of the events at one component. The agent copies events only while it is watched.

/** @import { Kind, Sample } from "./api.js" */

import { Refused, tap } from "./api.js";
import { html } from "./dom.js";
import { bytes, count } from "./format.js";
import { tokenForm } from "./token.js";

const MOST_KEPT = 60;
const MOMENTS = {
  source: "as they are read",
  channel: "as they enter",
  sink: "as they are stored",
};
const clock = new Intl.DateTimeFormat("en-GB", {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
});

export class Sampler {
  isPaused = false;
  /** @type {string | undefined} */
  #component;
  /** @type {AbortController | undefined} */
  #watching;
  /** @type {Sample[]} The newest first. */
  #samples = [];
  #skipped = 0;
  #isRefused = false;
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /**
   * Starts or ends the tap as needed. One that has broken off is started again.
   *
   * @param {string | undefined} component
   */
  watch(component) {
    const isWanted = component && !this.isPaused && !document.hidden;
    if (component !== this.#component || !isWanted) {
      this.#watching?.abort();
      this.#watching = undefined;
    }
    if (component !== this.#component) {
      [this.#component, this.#samples, this.#skipped, this.isPaused] = [component, [], 0, false];
    }
    if (isWanted && !this.#watching && !this.#isRefused) this.#follow(component);
  }

  unlock() {
    this.#isRefused = false;
  }

  /** @param {string} component */
  async #follow(component) {
    const watching = new AbortController();
    this.#watching = watching;
    try {
      for await (const lines of tap(component, watching.signal)) {
        for (const line of lines) {
          if ("skipped" in line) this.#skipped += line.skipped;
          else this.#samples = [line, ...this.#samples].slice(0, MOST_KEPT);
        }
        this.#redraw();
      }
    } catch (error) {
      this.#isRefused = error instanceof Refused;
    }
    if (this.#watching === watching) this.#watching = undefined;
    if (this.#isRefused) this.#redraw();
  }

  /** @param {Kind} kind */
  view(kind) {
    if (this.#isRefused) return [tokenForm()];
    const skipped = this.#skipped > 0 ? ` ${count(this.#skipped)} more were skipped.` : "";
    return [
      html(
        "div.toolbar",
        {},
        html("p.muted", {}, `Events ${MOMENTS[kind]}, newest first.${skipped}`),
        html("button", { "data-pause": "" }, this.isPaused ? "Resume" : "Pause"),
      ),
      this.#samples.length > 0
        ? html("ol.events", {}, ...this.#samples.map(event))
        : html("p.muted", {}, "Waiting for the next event…"),
    ];
  }
}

/** @param {Sample} sample */
function event({ received, headers, body, cut_from: length }) {
  const pairs = Object.entries(headers).map(([name, value]) => `${name}=${value}`);
  return html(
    "li",
    {},
    html(
      "p.muted",
      {},
      clock.format(received),
      ...pairs.map((pair) => html("bdi.header", {}, pair)),
    ),
    html(
      "p.body",
      {},
      body,
      length !== undefined && html("span.muted", {}, `… (${bytes(length)})`),
    ),
  );
}
