// Where each component goes in the graph.

/** @import { Part } from "./api.js" */

/** @typedef {{sources: Part[], channels: Part[], sinks: Part[]}} Flow */

/**
 * The groups of components that are joined by channels, each in an order in which few edges cross.
 *
 * @param {Part[]} parts
 * @returns {Flow[]}
 */
export function flows(parts) {
  const ofKind = (/** @type {Part["kind"]} */ kind) =>
    parts
      .filter((part) => part.kind === kind)
      .sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  const [sources, channels, sinks] = [ofKind("source"), ofKind("channel"), ofKind("sink")];
  const unplaced = new Map(channels.map((channel) => [channel.name, channel]));

  /**
   * A channel and those that share a source with it, depth first, so that they lie side by side.
   *
   * @param {string} name
   * @returns {Part[]}
   */
  const gather = (name) => {
    const channel = unplaced.get(name);
    if (!channel) return [];
    unplaced.delete(name);
    const feeding = sources.filter((source) => source.channels.includes(name));
    return [channel, ...feeding.flatMap((source) => source.channels).flatMap(gather)];
  };
  return channels
    .map(({ name }) => gather(name))
    .filter((joined) => joined.length > 0)
    .map((joined) => ({
      sources: beside(joined, sources),
      channels: joined,
      sinks: beside(joined, sinks),
    }));
}

/**
 * Those of `parts` that use these channels, by the mean place of the channels that they use.
 *
 * @param {Part[]} channels
 * @param {Part[]} parts
 */
function beside(channels, parts) {
  const names = channels.map(({ name }) => name);
  const place = (/** @type {Part} */ part) =>
    part.channels.reduce((sum, name) => sum + names.indexOf(name), 0) / part.channels.length;
  return parts.filter((part) => place(part) >= 0).sort((one, other) => place(one) - place(other));
}
