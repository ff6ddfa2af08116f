// Totals and plots of a tenant's recent calls.

import { address, get } from "../api.js";
import { fill, h } from "../dom.js";
import { plot } from "../plot.js";
import { action, code, count, empty, every, field, link, plural, select, tick } from "../widgets.js";

const SPANS = [
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["360", "Last 6 hours"],
  ["1440", "Last day"],
  ["10080", "Last week"],
];
const REFRESH_S = 5;

function per(seconds) {
  const [size, unit] = [
    [3600, "hour"],
    [60, "minute"],
    [1, "second"],
  ].find(([size]) => seconds % size === 0);
  return `per ${seconds === size ? unit : plural(seconds / size, unit)}`;
}

function totals({ points, queued, running }) {
  const sum = (value) => points.reduce((total, point) => total + value(point), 0);
  const [calls, errors, refused] = ["calls", "errors", "refused"].map((key) => sum((point) => point[key]));
  const mean = sum((point) => (point.mean_latency_ms ?? 0) * point.calls) / calls;
  const tile = (name, value, note) => h("div.card", h("dt", name), h("dd.figure", value), h("dd.muted", note));
  return [
    tile("Calls", count(calls), "that ended"),
    tile("Mean latency", calls ? `${count(Math.round(mean))} ms` : "–", "with time in the queue"),
    tile("Errors", count(errors), calls ? `${((100 * errors) / calls).toFixed(1)}% of calls` : "of no calls"),
    tile("Refused", count(refused), link("See the denials", "audit", { denied: "true" })),
    tile("Queued now", count(queued), `${count(running)} running`),
  ];
}

export default async function page({ params, signal }) {
  const span = select(SPANS, params.minutes ?? "60");
  const live = h("input", { type: "checkbox", checked: true });
  const tiles = h("dl.tiles");
  const notice = h("div");
  const trouble = h("div");
  const calls = plot("Calls", { calls: ["Ended", "first"] });
  const latency = plot("Latency", { mean_latency_ms: ["Mean", "first"], max_latency_ms: ["Slowest", "second"] });
  const errors = plot("Errors", { errors: ["Failed", "bad"], refused: ["Refused", "second"] });
  const queue = plot("Queue depth", { queued: ["Waiting", "first"] });

  async function load() {
    const minutes = span.value;
    const usage = await get("admin/usage/overview", { params: { minutes }, signal });
    // The user chose another period while this one was loading.
    if (minutes !== span.value) return load();
    const focused = tiles.contains(document.activeElement);
    fill(tiles, totals(usage));
    if (focused) tiles.querySelector("a").focus();
    const idle = !usage.points.some((point) => point.calls || point.refused);
    fill(
      notice,
      idle &&
        empty(
          "No call has ended in this period.",
          "Choose a longer one, or make a call with ",
          code("skillcell call"),
          ".",
        ),
    );
    calls.update(usage.points, per(usage.step_s));
    latency.update(usage.points, "in milliseconds");
    errors.update(usage.points, per(usage.step_s));
    queue.update(usage.points, "in calls");
  }

  await load();
  const refresh = action(trouble, load);
  span.addEventListener("change", () => {
    history.replaceState(null, "", address("overview", { minutes: span.value }));
    refresh();
  });
  every(REFRESH_S, signal, () => {
    if (live.checked) refresh();
  });
  return [
    h("div.row", field("Period, in UTC", span), tick(`Refresh every ${REFRESH_S} seconds`, live)),
    trouble,
    tiles,
    notice,
    h(
      "div.pair",
      [calls, latency, errors, queue].map((one) => one.node),
    ),
  ];
}
