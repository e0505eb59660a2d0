// Writes that lost to a concurrent one in another datacenter.

import { path, send } from "./api.js";
import { h } from "./dom.js";
import { pretty } from "./exact.js";
import { gistOf, keyText, moment } from "./format.js";
import {
  announce,
  badge,
  button,
  card,
  confirmed,
  empty,
  expandable,
  table,
  watch,
} from "./widgets.js";

const POLL_MS = 5000;
const PAGE_SIZE = 25;
const HEADINGS = ["Found", "Table", "Key", "The write that lost", "Made in", "Made at", "Action"];

export function conflicts(root, { database, may, signal }) {
  const starts = [];
  const url = () => {
    const after = starts.length ? `&after=${encodeURIComponent(starts.at(-1))}` : "";
    return `${path(database, "_conflicts")}?limit=${PAGE_SIZE}${after}`;
  };

  const refresh = watch(root, signal, POLL_MS, url, ({ conflicts, next }) =>
    card(
      "Found in this datacenter",
      h("span.muted", {}, "Each datacenter keeps its own list"),
      conflicts.length
        ? table("Conflicts", HEADINGS, conflicts.map(row))
        : empty(
            "No conflicts",
            "When two datacenters write a document at once, the write that loses is kept here.",
          ),
      (next !== null || starts.length > 0) &&
        h(
          "footer.actions",
          {},
          button("Previous", () => (starts.pop(), refresh()), {
            "aria-disabled": String(!starts.length),
          }),
          button("Next", () => (starts.push(next), refresh()), { "aria-disabled": String(!next) }),
        ),
    ),
  );

  function row({ id, found, table, key, document, origin, time }) {
    const label = { "aria-label": `Dismiss ${keyText(key)}` };
    return {
      key: id,
      cells: [
        moment(found),
        table,
        h("span.value", { title: keyText(key) }, keyText(key)),
        document ? expandable(gistOf(document, key), pretty(document)) : badge("bad", "delete"),
        origin,
        moment(time),
        may("write", database) && button("Dismiss", () => dismiss(id), label),
      ],
    };
  }

  async function dismiss(id) {
    const consequence = "The write that lost is erased. The document stays as it is.";
    if (!(await confirmed("Dismiss this conflict?", consequence, "Dismiss"))) return;
    await send("DELETE", path(database, "_conflicts", id));
    announce("Dismissed the conflict.");
    await refresh();
  }
}
