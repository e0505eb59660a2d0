// The first view: is the cluster well, where is everything, and what has just happened.

import { get, path, repeat } from "./api.js";
import { chart, History } from "./chart.js";
import { h, render } from "./dom.js";
import { approximate } from "./exact.js";
import { clock, compact, duration, moment, whole } from "./format.js";
import { partitionMap } from "./map.js";
import { healthOf } from "./monitor.js";
import { card, code, empty, loading } from "./widgets.js";

const LAG_POLL_MS = 3000;

export function overview(root, { monitor, database, may, signal }) {
  const [map, showMap] = partitionMap(database);
  const tiles = h("dl.tiles");
  const charts = h("div.pair");
  const log = h("div", { role: "log", "aria-label": "Cluster events", tabindex: 0 });
  const lag = new History();
  const hint = empty("No database yet", "Make one with ", code("espresso create NAME"), ".");
  const events = card("Events", h("span.muted", {}, "Seen since this page was opened"), log);
  root.append(tiles, database ? "" : h("div.card", {}, hint), map, charts, events);

  let hasAskedForLag = false;
  monitor.follow(signal, () => {
    root.classList.toggle("stale", monitor.error !== null);
    showMap(monitor.cluster);
    render(tiles, summary(monitor.cluster, database));
    render(log, eventList(monitor.events));
    drawCharts();
  });

  repeat(signal, LAG_POLL_MS, async () => {
    const sources = [
      database && lags("Slowest group", path(database, "_groups"), "groups", signal),
      may("read", "*") && lags("Slowest link", "/_links", "links", signal),
    ];
    lag.add((await Promise.all(sources)).filter(Boolean));
    hasAskedForLag = true;
    drawCharts();
  });

  function drawCharts() {
    const perSecond = (rate) => `${compact(rate)}/s`;
    const noLag = hasAskedForLag
      ? empty("Nothing to measure", "Groups and links show their lag here.")
      : loading();
    render(
      charts,
      card(
        "Throughput",
        h("span.muted", {}, "Documents, on all nodes"),
        chart("Throughput", monitor.throughput, perSecond),
      ),
      card(
        "Lag",
        h("span.muted", {}, "Age of the oldest change waiting"),
        lag.series.size ? chart("Lag", lag, duration) : noLag,
      ),
    );
  }
}

/** The worst lag in a list of groups or links, or nothing if the list is empty. */
async function lags(name, url, member, signal) {
  const all = await get(url, signal).then(
    (answer) => answer[member].map((item) => approximate(item.lag_seconds)),
    () => [null],
  );
  return all.length > 0 && [name, all.includes(null) ? null : Math.max(...all)];
}

function summary({ nodes, databases }, database) {
  const all = Object.entries(databases).flatMap(([name, { partitions }]) =>
    partitions.map((partition) => ({ name, health: healthOf(partition, nodes) })),
  );
  const having = (health) => all.filter((partition) => partition.health === health);
  const names = (some) => [...new Set(some.map(({ name }) => name))].join(", ");
  const [down, unavailable] = [nodes.filter((node) => !node.live), having("unavailable")];
  const short = [...having("degraded"), ...unavailable];
  const share = (title, missing, total, tone, trouble, fine) =>
    tile(
      title,
      [whole(total - missing.length), h("small", {}, ` of ${whole(total)}`)],
      missing.length ? `${trouble} ${names(missing)}` : total ? fine : "There are none",
      missing.length > 0 && tone,
    );
  return [
    share("Nodes live", down, nodes.length, "bad", "No answer from", "All answer"),
    share(
      "Partitions served",
      unavailable,
      all.length,
      "bad",
      "Masters missing in",
      "Each has a master",
    ),
    share(
      "Fully replicated",
      short,
      all.length,
      "warn",
      "Replicas missing in",
      "Every replica is in sync",
    ),
    backupTile(databases[database]?.backups),
  ];
}

function backupTile({ time, error, damaged } = {}) {
  const trouble = error ?? (damaged?.length ? `${damaged.length} damaged` : null);
  const age =
    time && `${duration(Math.max(0, Math.round((Date.now() - new Date(time)) / 1000)))} ago`;
  const note = trouble ?? (time ? moment(time) : "Not every partition has one");
  return tile("Last backup", age || "None yet", note, trouble && "bad");
}

function tile(title, value, note, tone) {
  return h(
    "div.card",
    { class: tone },
    h("dt", {}, title),
    h("dd.figure", {}, value),
    h("dd.note", {}, note),
  );
}

function eventList(events) {
  if (!events.length) return h("p.empty", {}, "No node or master has changed.");
  const item = ({ id, time, tone, text }) =>
    h(
      "li",
      { "data-key": id },
      h("time.muted", {}, clock(time)),
      h("i.dot", { class: tone }),
      text,
    );
  return h("ol.events", {}, events.map(item));
}
