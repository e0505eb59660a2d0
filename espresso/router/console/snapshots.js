// Snapshots: taking one, and downloading its Avro files.

import { path, send } from "./api.js";
import { h } from "./dom.js";
import { plain } from "./exact.js";
import { counted, moment, whole } from "./format.js";
import { announce, button, card, code, empty, notice, table, watch } from "./widgets.js";

const POLL_MS = 30_000; // The server reads every manifest to answer.
const RELEASE_MS = 60_000;

export function snapshots(root, { database, may, signal }) {
  const opened = new Set(); // A snapshot has a file for each table and partition: build few.
  let isTaking = false;

  const refresh = watch(
    root,
    signal,
    POLL_MS,
    () => path(database, "_snapshots"),
    ({ snapshots }) =>
      card(
        "Avro files of every table",
        may("admin", database) &&
          button("Take a snapshot", take, { class: "primary", "aria-busy": isTaking && "true" }),
        snapshots.length
          ? snapshots.toReversed().map(describe)
          : empty("No snapshots yet", "One is written after each round of backups."),
      ),
  );

  async function take() {
    announce("Taking a snapshot…");
    isTaking = true;
    await send("POST", path(database, "_snapshots")).finally(() => (isTaking = false));
    announce("The snapshot is ready.");
    await refresh();
  }

  function describe({ id, time, files, error }) {
    const records = files.reduce((sum, file) => sum + file.records, 0);
    const size = error
      ? "damaged"
      : `${counted(records, "record")} in ${counted(files.length, "file")}`;
    const ontoggle = () => opened.has(id) || (opened.add(id), refresh());
    const row = (file) => ({
      key: file.url,
      cells: [
        file.table,
        file.partition,
        whole(file.records),
        code(plain(file.scn)),
        button("Download", () => download(id, file), {
          class: "link",
          "aria-label": `Download ${file.table} partition ${file.partition}`,
        }),
      ],
    });
    return h(
      "details.inset.snapshot",
      { "data-key": id, ontoggle },
      h("summary", {}, time && h("strong", {}, moment(time)), code(id), h("span.muted", {}, size)),
      error && notice("bad", error),
      !error &&
        opened.has(id) &&
        table("Files", ["Table", "Partition", "Records", "SCN", "File"], files.map(row)),
    );
  }

  /** A plain link could not carry the token. Only the URL's path is used, so the token stays here. */
  async function download(id, { url, table, partition }) {
    const response = await send("GET", new URL(url).pathname);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: `${database}-${id}-${table}-${partition}.avro` }).click();
    setTimeout(() => URL.revokeObjectURL(href), RELEASE_MS);
  }
}
