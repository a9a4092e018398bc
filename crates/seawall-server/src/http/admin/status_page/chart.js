// A stacked area chart over time.

import { createElement, createSvgElement } from "./dom.js";
import { formatNumber } from "./format.js";

/** @import { MetricsInterval } from "./metrics.js" */

/**
 * @typedef {object} Series
 * @property {string} className The CSS class that sets the colour.
 * @property {string} label The text in the legend.
 * @property {(interval: MetricsInterval) => number} getValue
 */

/** The time axis starts at this length, and grows with the collected history. */
const MIN_TIME_RANGE_SECONDS = 30;

/**
 * Rounds `value` up to a round number whose half is also round, for the top of the y axis.
 * @param {number} value
 */
function roundAxisMaximum(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((factor) => factor * magnitude >= value) ?? 10);
}

/**
 * Returns the boundaries of the stacked areas in `interval`: 0, then the top of each series.
 * @param {MetricsInterval} interval
 * @param {Series[]} seriesList
 */
function stackValues(interval, seriesList) {
  let total = 0;
  return [0, ...seriesList.map(({ getValue }) => (total += getValue(interval)))];
}

/**
 * @param {"x" | "y"} axisName
 * @param {string[]} labels
 */
function renderAxis(axisName, labels) {
  return createElement("div", `axis ${axisName}`, ...labels.map((label) => createElement("span", "", label)));
}

/**
 * @param {MetricsInterval[]} history Oldest first.
 * @param {Series[]} seriesList From the bottom of the stack to the top.
 * @param {number} [limit] A value to mark with a dashed line.
 */
export function renderChart(history, seriesList, limit) {
  const endTime = history.at(-1)?.end.timestamp ?? 0;
  const timeRange = Math.max(MIN_TIME_RANGE_SECONDS, endTime - (history[0]?.end.timestamp ?? endTime));
  const stacks = history.map((interval) => stackValues(interval, seriesList));
  const maxValue = roundAxisMaximum(Math.max(2, limit ?? 0, ...stacks.map((stack) => stack[seriesList.length])));

  const scaleX = (/** @type {number} */ timestamp) => 1 - (endTime - timestamp) / timeRange;
  const scaleY = (/** @type {number} */ value) => 1 - value / maxValue;
  const getBoundaryPoints = (/** @type {number} */ boundaryIndex) =>
    history.map(({ end }, index) => `${scaleX(end.timestamp)},${scaleY(stacks[index][boundaryIndex])}`);
  const renderLine = (/** @type {number} */ value, className = "") =>
    createSvgElement("line", { class: className, x1: 0, x2: 1, y1: scaleY(value), y2: scaleY(value) });

  const ticks = [maxValue, maxValue / 2, 0];
  const plot = createSvgElement("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" });
  plot.append(...ticks.map((tick) => renderLine(tick)));
  for (const [index, { className }] of seriesList.entries()) {
    const points = [...getBoundaryPoints(index + 1), ...getBoundaryPoints(index).reverse()].join(" ");
    plot.append(createSvgElement("polygon", { class: className, points }));
  }
  if (limit !== undefined) plot.append(renderLine(limit, "limit"));

  const xAxis = renderAxis("x", [`${Math.round(timeRange)} s ago`, "now"]);
  const yAxis = renderAxis("y", ticks.map(formatNumber));
  const legendItems = seriesList.map(({ className, label }) => createElement("span", className, label));
  return [createElement("div", "plot", yAxis, plot, xAxis), createElement("p", "legend", ...legendItems)];
}
