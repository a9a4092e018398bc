// The charts and tables below the health cards.

import { renderChart } from "./chart.js";
import { createElement } from "./dom.js";
import { formatBytes, formatCount, formatDuration, formatNumber, formatPercent } from "./format.js";

/** @import { MetricsInterval, MetricsSnapshot } from "./metrics.js" */
/** @typedef {{cache: string, key: string, per_second: number}} HotKey */
/** @typedef {{name: string, lag_seconds: number | null, stalled: boolean, last_error: string | null}} FeedStatus */

const READ_SOURCES = ["local", "redis", "filter", "origin", "fallback", "error"];
const MAX_HOT_KEYS = 6;

/**
 * @param {string} title
 * @param {Node[]} content
 */
function renderCard(title, ...content) {
  return createElement("section", "card", createElement("h2", "", title), ...content);
}

/** @param {string} text */
function renderCaption(text) {
  return createElement("p", "muted", text);
}

/**
 * @param {"th" | "td"} cellTagName
 * @param {(Node | string)[]} cells
 */
function renderRow(cellTagName, cells) {
  return createElement("tr", "", ...cells.map((cell) => createElement(cellTagName, "", cell)));
}

/**
 * @param {string[]} headings
 * @param {(Node | string)[][]} rows
 * @param {string} emptyText Shown instead of the table if `rows` is empty.
 */
function renderTable(headings, rows, emptyText = "") {
  if (rows.length === 0) return renderCaption(emptyText);
  return createElement("table", "", renderRow("th", headings), ...rows.map((cells) => renderRow("td", cells)));
}

/**
 * @param {MetricsInterval} recent
 * @param {MetricsInterval[]} history
 */
function renderReadsChart(recent, history) {
  const readRate = recent.getRate("reads_total");
  const seriesList = READ_SOURCES.map((source) => {
    const getValue = (/** @type {MetricsInterval} */ interval) => interval.getRate("reads_total", { source });
    return { className: source, label: `${source} ${formatPercent(getValue(recent), readRate)}`, getValue };
  });
  const stampedes = formatCount(recent.end.getSum("stampedes_total"), "stampede");
  const caption = renderCaption(`${formatNumber(readRate)} reads per second; ${stampedes} coalesced since startup`);
  return renderCard("Reads by source", caption, ...renderChart(history, seriesList));
}

/**
 * @param {MetricsInterval} recent
 * @param {MetricsInterval[]} history
 * @param {string} origin
 */
function renderOriginChart(recent, history, origin) {
  const limit = recent.end.getSum("origin_max_concurrency", { origin });
  const getMeanConcurrency = (/** @type {MetricsInterval} */ interval) =>
    interval.getRate("origin_call_seconds_sum", { origin });
  // The gauge misses short calls, and the sum of durations misses calls that are still running.
  const getRunning = (/** @type {MetricsInterval} */ interval) =>
    Math.max(interval.end.getSum("origin_running", { origin }), Math.min(getMeanConcurrency(interval), limit));
  const getQueued = (/** @type {MetricsInterval} */ interval) => interval.end.getSum("origin_queued", { origin });
  const seriesList = [
    { className: "running", label: `running ${formatNumber(getRunning(recent))} of ${limit}`, getValue: getRunning },
    { className: "queued", label: `queued ${formatNumber(getQueued(recent))}`, getValue: getQueued },
  ];
  const callRate = recent.getRate("origin_calls_total", { origin });
  const latencyText = callRate > 0 ? `, ${formatDuration(getMeanConcurrency(recent) / callRate)} each` : "";
  const caption = renderCaption(
    `${formatNumber(callRate)} calls per second${latencyText}; the dashed line is max_concurrency`,
  );
  return renderCard(`Concurrent calls to ${origin}`, caption, ...renderChart(history, seriesList, limit));
}

/** @param {MetricsInterval} recent */
function renderCachesTable(recent) {
  const rows = recent.end.getLabelValues("reads_total", "cache").map((cache) => {
    const readRate = recent.getRate("reads_total", { cache });
    const hitRatio = formatPercent(recent.getHitRate({ cache }), readRate);
    return [cache, formatNumber(readRate), hitRatio, formatBytes(recent.end.getSum("local_bytes", { cache }))];
  });
  return renderCard("Caches", renderTable(["Cache", "Reads/s", "Hits", "Memory"], rows, "No cache is configured."));
}

/** @param {HotKey[]} hotKeys */
function renderHotKeysTable(hotKeys) {
  const topKeys = hotKeys.toSorted((left, right) => right.per_second - left.per_second).slice(0, MAX_HOT_KEYS);
  const rows = topKeys.map(({ key, cache, per_second }) => [key, cache, formatNumber(per_second)]);
  return renderCard("Hot keys, all instances", renderTable(["Key", "Cache", "Reads/s"], rows, "No key is hot."));
}

/** @param {MetricsSnapshot} snapshot */
function renderRedisTable(snapshot) {
  const rows = snapshot.getSamples("redis_link_trusted").map(({ labels, value: isConfirmed }) => {
    let state = createElement("span", "ok", "healthy");
    if (snapshot.getSum("redis_breaker_open", labels)) {
      state = createElement("span", "critical", "breaker open");
    } else if (!isConfirmed) {
      state = createElement("span", "critical", "unavailable");
    }
    return [labels.node, labels.role, state];
  });
  const table = renderTable(["Node", "Role", "State"], rows, "This instance does not use Redis.");
  return renderCard("Redis connections", table);
}

/** @param {FeedStatus[]} feeds */
function renderFeedsTable(feeds) {
  const rows = feeds.map(({ name, lag_seconds, stalled }) => {
    const state = stalled ? createElement("span", "critical", "stalled") : createElement("span", "ok", "current");
    return [name, lag_seconds === null ? "unknown" : formatDuration(lag_seconds), state];
  });
  const errors = feeds.flatMap(({ name, last_error }) => (last_error ? [renderCaption(`${name}: ${last_error}`)] : []));
  return renderCard("Feeds", renderTable(["Feed", "Lag", "State"], rows), ...errors);
}

/**
 * @param {MetricsSnapshot} snapshot
 * @param {string[]} stockNames
 */
function renderOrdersTable(snapshot, stockNames) {
  const rows = stockNames.map((stock) => {
    const counts = ["taken", "refused", "unknown"].map((outcome) =>
      snapshot.getSum("stock_orders_total", { stock, outcome }),
    );
    return [stock, ...counts.map(formatNumber)];
  });
  return renderCard("Orders since startup", renderTable(["Stock", "Accepted", "Rejected", "Unknown"], rows));
}

/**
 * @param {MetricsInterval} recent The interval for current rates.
 * @param {MetricsInterval[]} history The intervals to plot, oldest first.
 */
export function renderCharts(recent, history) {
  const origins = recent.end.getLabelValues("origin_running", "origin");
  return [renderReadsChart(recent, history), ...origins.map((origin) => renderOriginChart(recent, history, origin))];
}

/**
 * @param {MetricsInterval} recent
 * @param {HotKey[]} hotKeys
 * @param {FeedStatus[]} feeds
 */
export function renderTables(recent, hotKeys, feeds) {
  const tables = [renderCachesTable(recent), renderHotKeysTable(hotKeys), renderRedisTable(recent.end)];
  if (feeds.length > 0) tables.push(renderFeedsTable(feeds));
  const stockNames = recent.end.getLabelValues("stock_orders_total", "stock");
  if (stockNames.length > 0) tables.push(renderOrdersTable(recent.end, stockNames));
  return tables;
}
