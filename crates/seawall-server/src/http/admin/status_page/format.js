// Formats numbers for display.

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function formatNumber(value) {
  return COMPACT_FORMAT.format(Math.round(value * 10) / 10);
}

/**
 * Rounds down, so that the result is 100% only if `count` equals `total`.
 * @param {number} count
 * @param {number} total
 */
export function formatPercent(count, total) {
  return total > 0 ? `${Math.floor((1000 * count) / total + 1e-6) / 10}%` : "–";
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 1) return `${formatNumber(seconds * 1000)} ms`;
  return seconds < 120 ? `${formatNumber(seconds)} s` : `${formatNumber(seconds / 60)} min`;
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KiB` : `${formatNumber(bytes / 2 ** 20)} MiB`;
}

/**
 * @param {number} count
 * @param {string} singularNoun
 */
export function formatCount(count, singularNoun) {
  return `${formatNumber(count)} ${singularNoun}${count === 1 ? "" : "s"}`;
}
