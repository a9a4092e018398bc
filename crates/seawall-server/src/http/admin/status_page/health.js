// The two health cards at the top of the page: one for the origins, and one for the cache.

import { createElement } from "./dom.js";
import { formatCount, formatDuration, formatNumber, formatPercent } from "./format.js";

/** @import { MetricsInterval } from "./metrics.js" */
/** @typedef {"ok" | "warning" | "critical"} Severity */
/** @typedef {{severity: Severity, title: string, detail: string}} Diagnostic */

/** @type {Severity[]} */
const SEVERITIES_DESCENDING = ["critical", "warning", "ok"];

/**
 * @param {MetricsInterval} interval
 * @returns {Generator<Diagnostic>}
 */
function* checkOriginHealth(interval) {
  const snapshot = interval.end;
  for (const origin of snapshot.getLabelValues("origin_running", "origin")) {
    const callRate = interval.getRate("origin_calls_total", { origin });
    const failureRate = callRate - interval.getRate("origin_calls_total", { origin, outcome: "ok" });
    if (snapshot.getSum("origin_breaker_open", { origin })) {
      yield {
        severity: "critical",
        title: "The database is failing",
        detail: `The circuit breaker of ${origin} is open, so loads are rejected.`,
      };
    } else if (failureRate > 0) {
      yield {
        severity: failureRate >= callRate / 2 ? "critical" : "warning",
        title: "Database calls are failing",
        detail: `${formatPercent(failureRate, callRate)} of calls to ${origin} fail or time out.`,
      };
    }
    const queuedCount = snapshot.getSum("origin_queued", { origin });
    if (queuedCount > 0) {
      yield {
        severity: "warning",
        title: "The database is at its concurrency limit",
        detail: `Queued for ${origin}: ${formatCount(queuedCount, "load")}.`,
      };
    }
  }
  const shedRate = interval.getRate("shed_reads_total");
  if (shedRate > 0) {
    yield {
      severity: "critical",
      title: "Load shedding is active",
      detail: `${formatNumber(shedRate)} reads per second get a stale value, a fallback or an error.`,
    };
  }
  const bypassRate = interval.getRate("bypasses_total");
  if (bypassRate > 0) {
    yield {
      severity: "warning",
      title: "Loads are bypassing Redis",
      detail: `${formatNumber(bypassRate)} loads per second are not shared with other instances.`,
    };
  }
  const readRate = interval.getRate("reads_total");
  const totalCallRate = interval.getRate("origin_calls_total");
  const hitRatioText = readRate > 0 ? ` The hit ratio is ${formatPercent(interval.getHitRate(), readRate)}.` : "";
  yield {
    severity: "ok",
    // Without a call in the interval, the origin's state is unknown.
    title: totalCallRate > 0 ? "The database is healthy" : "The database is not being called",
    detail: `The database receives ${formatNumber(totalCallRate)} calls per second.${hitRatioText}`,
  };
}

/**
 * @param {MetricsInterval} interval
 * @returns {Generator<Diagnostic>}
 */
function* checkCacheHealth(interval) {
  const snapshot = interval.end;
  for (const { labels, value } of snapshot.getPositiveSamples("audit_mismatches_total")) {
    const detail = `The audit has repaired ${formatCount(value, "value")} in ${labels.cache} since startup. Some writes are not invalidated.`;
    yield interval.getRate("audit_mismatches_total", labels) > 0
      ? { severity: "critical", title: "The cache is serving incorrect values", detail }
      : { severity: "warning", title: "The cache has served incorrect values", detail };
  }
  for (const { labels } of snapshot.getPositiveSamples("feed_stalled")) {
    const lag = formatDuration(snapshot.getSum("feed_lag_seconds", labels));
    yield {
      severity: "critical",
      title: "A feed is stalled",
      detail: `Feed ${labels.feed} lags by ${lag}, so entries in its caches are fresh for only max_staleness.`,
    };
  }
  for (const { labels } of snapshot.getSamples("redis_link_trusted").filter(({ value }) => value === 0)) {
    yield {
      severity: labels.role === "primary" ? "critical" : "warning",
      title: "A Redis node is unavailable",
      detail: `The connection to ${labels.role} ${labels.node} is not confirmed by heartbeats, so its invalidation messages may be lost.`,
    };
  }
  for (const { labels, value } of snapshot.getPositiveSamples("pending_invalidations")) {
    // An invalidation that is pending in only one scrape is in flight, which is normal.
    if (interval.start.getSum("pending_invalidations", labels) === 0) continue;
    yield {
      severity: "warning",
      title: "Other instances may serve stale values",
      detail: `Redis has not acknowledged ${formatCount(value, "invalidation")} in ${labels.cache}.`,
    };
  }
  const staleRate = interval.getRate("stale_reads_total");
  const staleText = staleRate > 0 ? ` ${formatNumber(staleRate)} reads per second are served as stale.` : "";
  const auditCount = snapshot.getSum("audits_total");
  const mismatchCount = snapshot.getSum("audit_mismatches_total");
  yield auditCount > 0
    ? {
        severity: "ok",
        title: "The cache is consistent",
        detail: `The audit has checked ${formatCount(auditCount, "value")}, and found ${mismatchCount || "none"} incorrect.${staleText}`,
      }
    : {
        severity: "ok",
        title: "The cache reports no errors",
        detail: `No value has been audited, so a missed invalidation would not be detected.${staleText}`,
      };
}

/**
 * The card has the title and the colour of the most severe diagnostic.
 * @param {Diagnostic[]} diagnostics At least one.
 */
function renderHealthCard(diagnostics) {
  const getRank = (/** @type {Diagnostic} */ { severity }) => SEVERITIES_DESCENDING.indexOf(severity);
  const sorted = diagnostics.toSorted((left, right) => getRank(left) - getRank(right));
  const [mostSevere] = sorted;
  const details = sorted.map(({ severity, detail }) =>
    createElement("p", severity === mostSevere.severity ? "" : "muted", detail),
  );
  return createElement("section", `card ${mostSevere.severity}`, createElement("h2", "", mostSevere.title), ...details);
}

/** @param {MetricsInterval} interval */
export function renderHealthCards(interval) {
  return [renderHealthCard([...checkOriginHealth(interval)]), renderHealthCard([...checkCacheHealth(interval)])];
}
