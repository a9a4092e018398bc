// Polls the admin listener, and prompts for its token.

import { renderHealthCards } from "./health.js";
import { MetricsInterval, MetricsSnapshot } from "./metrics.js";
import { renderCharts, renderTables } from "./panels.js";

/** @import { HotKey } from "./panels.js" */

const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 4000;

/** The time range of the charts. */
const HISTORY_SECONDS = 300;

/** The window of the displayed rates and of the health checks. */
const RATE_WINDOW_SECONDS = 10;

const getElement = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const tokenInput = /** @type {HTMLInputElement} */ (getElement("token"));

class UnauthorizedError extends Error {}

/** @type {MetricsSnapshot[]} Oldest first. */
let snapshots = [];
let lastUpdateTime = "";

/** @param {string} path */
async function fetchText(path) {
  const token = sessionStorage.getItem("token");
  // A valid token is printable ASCII. With other characters, fetch throws as it does for a network error.
  if (token && !/^[ -~]+$/.test(token)) throw new UnauthorizedError();
  const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status === 401) throw new UnauthorizedError();
  if (!response.ok) throw new Error(`GET ${path} returned status ${response.status}`);
  return response.text();
}

/**
 * @param {string} cache
 * @returns {Promise<HotKey[]>}
 */
async function fetchHotKeys(cache) {
  /** @type {{key: string, per_second: number}[]} */
  const hotKeys = JSON.parse(await fetchText(`caches/${encodeURIComponent(cache)}/hot`));
  return hotKeys.map((hotKey) => ({ ...hotKey, cache }));
}

/**
 * Appends `latest` to the history. Returns the interval for current rates, or undefined if the
 * history has no earlier snapshot.
 * @param {MetricsSnapshot} latest
 */
function recordSnapshot(latest) {
  const getAge = (/** @type {MetricsSnapshot} */ snapshot) => latest.timestamp - snapshot.timestamp;
  snapshots = snapshots.filter((snapshot) => getAge(snapshot) <= HISTORY_SECONDS);
  const previous = snapshots.at(-1);
  if (previous && latest.hasCounterResetSince(previous)) snapshots = [];
  // Browsers throttle the timers of a hidden tab, so the previous snapshot is used even if it is
  // older than the rate window.
  const windowStart = snapshots.find((snapshot) => getAge(snapshot) <= RATE_WINDOW_SECONDS) ?? snapshots.at(-1);
  snapshots.push(latest);
  return windowStart && new MetricsInterval(windowStart, latest);
}

async function updatePage() {
  const latest = new MetricsSnapshot(await fetchText("metrics"), performance.now() / 1000);
  const hotKeysByCache = await Promise.all(
    latest.getPositiveSamples("hot_keys").map(({ labels }) => fetchHotKeys(labels.cache)),
  );
  const feeds = JSON.parse(await fetchText("feeds"));
  const recent = recordSnapshot(latest);
  // The health checks need rates, and a rate needs two snapshots.
  if (!recent) return;

  const history = snapshots.slice(1).map((snapshot, index) => new MetricsInterval(snapshots[index], snapshot));
  getElement("health").replaceChildren(...renderHealthCards(recent));
  getElement("charts").replaceChildren(...renderCharts(recent, history));
  // Replacing the tables would clear the selection while the user copies a key.
  const selection = getSelection();
  if (selection?.type !== "Range" || !getElement("tables").contains(selection.anchorNode)) {
    getElement("tables").replaceChildren(...renderTables(recent, hotKeysByCache.flat(), feeds));
  }
  lastUpdateTime = new Date().toLocaleTimeString([], { hourCycle: "h23" });
  getElement("instance").textContent = `Instance ${location.host}, updated at ${lastUpdateTime}`;
  getElement("status").hidden = false;
  showError("");
}

/** @param {string} message An empty message hides the error banner. */
function showError(message) {
  const banner = getElement("error-banner");
  if (banner.textContent !== message) banner.textContent = message;
  banner.hidden = !message;
  getElement("status").classList.toggle("outdated", Boolean(message));
}

async function pollServer() {
  try {
    await updatePage();
  } catch (error) {
    if (error instanceof UnauthorizedError) {
      promptForToken();
      return;
    }
    const outdatedText = lastUpdateTime && ` The values below are from ${lastUpdateTime}.`;
    showError(`The server is unreachable, so its state is unknown.${outdatedText} Retrying.`);
    console.warn(error);
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

function promptForToken() {
  showError(sessionStorage.getItem("token") ? "The server rejected the token." : "");
  sessionStorage.removeItem("token");
  getElement("status").hidden = true;
  getElement("login").hidden = false;
  tokenInput.focus();
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", tokenInput.value.trim());
  tokenInput.value = "";
  getElement("login").hidden = true;
  showError("");
  pollServer();
});

pollServer();
