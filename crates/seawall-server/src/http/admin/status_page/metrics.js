// Parses and queries the response of /metrics. Metric names omit the `seawall_` prefix.

/** @typedef {Record<string, string>} Labels */
/** @typedef {{labels: Labels, value: number}} Sample */

const SAMPLE_PATTERN = /^seawall_(\w+)(\{.*\})? (\S+)$/gm;
const LABEL_PATTERN = /(\w+)="((?:\\.|[^"\\])*)"/g;

/** The samples of one scrape. */
export class MetricsSnapshot {
  /** @type {Map<string, Sample[]>} */
  #samplesByName = new Map();

  /**
   * @param {string} text The response body.
   * @param {number} timestamp The time of the scrape, in seconds.
   */
  constructor(text, timestamp) {
    this.timestamp = timestamp;
    for (const [, name, labelText = "", valueText] of text.matchAll(SAMPLE_PATTERN)) {
      if (name.endsWith("_bucket")) continue;
      const labelEntries = Array.from(labelText.matchAll(LABEL_PATTERN), ([, label, value]) => [label, value]);
      const samples = this.#samplesByName.get(name) ?? [];
      samples.push({ labels: Object.fromEntries(labelEntries), value: Number(valueText) });
      this.#samplesByName.set(name, samples);
    }
  }

  /**
   * Returns the samples of metric `name` that have every label in `selector`.
   * @param {string} name
   * @param {Labels} selector
   */
  getSamples(name, selector = {}) {
    const requiredLabels = Object.entries(selector);
    const samples = this.#samplesByName.get(name) ?? [];
    return samples.filter(({ labels }) => requiredLabels.every(([label, value]) => labels[label] === value));
  }

  /** @param {string} name */
  getPositiveSamples(name) {
    return this.getSamples(name).filter(({ value }) => value > 0);
  }

  /**
   * @param {string} name
   * @param {Labels} [selector]
   */
  getSum(name, selector) {
    return this.getSamples(name, selector).reduce((sum, { value }) => sum + value, 0);
  }

  /**
   * Returns the distinct values of `label` in the samples of metric `name`.
   * @param {string} name
   * @param {string} label
   */
  getLabelValues(name, label) {
    return [...new Set(this.getSamples(name).map(({ labels }) => labels[label]))];
  }

  /**
   * Returns whether a counter has decreased since `previous`, as it does after a restart.
   * @param {MetricsSnapshot} previous
   */
  hasCounterResetSince(previous) {
    const counterNames = [...this.#samplesByName.keys()].filter((name) => name.endsWith("_total"));
    return counterNames.some((name) => this.getSum(name) < previous.getSum(name));
  }
}

/** The interval between two scrapes. */
export class MetricsInterval {
  /**
   * @param {MetricsSnapshot} start
   * @param {MetricsSnapshot} end
   */
  constructor(start, end) {
    this.start = start;
    this.end = end;
  }

  /**
   * Returns the increase of counter `name` per second.
   * @param {string} name
   * @param {Labels} [selector]
   */
  getRate(name, selector) {
    const seconds = this.end.timestamp - this.start.timestamp;
    return seconds > 0 ? (this.end.getSum(name, selector) - this.start.getSum(name, selector)) / seconds : 0;
  }

  /**
   * Returns the reads per second that were served without an origin call.
   * @param {Labels} [selector]
   */
  getHitRate(selector) {
    const rates = ["local", "redis", "filter"].map((source) => this.getRate("reads_total", { ...selector, source }));
    return rates.reduce((sum, rate) => sum + rate);
  }
}
