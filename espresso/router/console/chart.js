// Line charts of the last few minutes. What was not measured is a gap, never a zero.

import { h, svg } from "./dom.js";

const WINDOW_MS = 120_000;
const GAP_MS = 8000;
const [WIDTH, HEIGHT] = [600, 100];
const COLOURS = 5;

export class History {
  series = new Map();

  /** `values` maps each series' name to a number or null. A series left out is forgotten. */
  add(values) {
    const time = Date.now();
    const recent = (name) => (this.series.get(name) ?? []).filter((p) => p.time > time - WINDOW_MS);
    this.series = new Map(
      values.map(([name, value]) => [name, [...recent(name), { time, value }]]),
    );
  }
}

export function chart(label, history, format) {
  const series = [...history.series];
  const peak = Math.max(0, ...series.flatMap(([, points]) => points.map((p) => p.value ?? 0)));
  const top = roundedUp(peak);
  const colour = (index) => `series-${index % COLOURS}`;
  const line = ([, points], index) => [
    svg("path", { class: `line ${colour(index)}`, d: trace(points, top) }),
    svg("path", { class: `line tip ${colour(index)}`, d: trace(points.slice(-1), top) }),
  ];
  const entry = ([name, points], index) => {
    const { value } = points.at(-1);
    const now = h("strong", {}, value === null ? "unknown" : format(value));
    return h("li", {}, h("i", { class: colour(index) }), name, now);
  };
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${label} over the last two minutes, at most ${format(peak)}`,
    },
    [0, HEIGHT / 2, HEIGHT].map((y) => svg("path", { class: "grid", d: `M0 ${y}H${WIDTH}` })),
    series.map(line),
  );
  const axis = (name, labels) =>
    h(
      "div",
      { class: name, "aria-hidden": "true" },
      labels.map((l) => h("span", {}, l)),
    );
  return h(
    "div.chart",
    {},
    h("ul.legend", {}, series.map(entry)),
    axis("y-axis", [top, top / 2, 0].map(format)),
    plot,
    axis("x-axis", ["2 min ago", "1 min ago", "now"]),
  );
}

function roundedUp(peak) {
  if (peak <= 1) return 1;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * [1, 2, 4, 6, 10].find((step) => step * unit >= peak);
}

function trace(points, top) {
  const now = Date.now();
  const step = ({ time, value }, index) => {
    if (value === null) return "";
    const before = points[index - 1];
    const place = [WIDTH * (1 - (now - time) / WINDOW_MS), HEIGHT * (1 - value / top)];
    const isJoined = before && before.value !== null && time - before.time < GAP_MS;
    return `${isJoined ? "L" : "M"}${place.map((n) => n.toFixed(1)).join(" ")}h0`;
  };
  return points.map(step).join("");
}
