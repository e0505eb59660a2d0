// The newest changes of one database. Lines count only once their checkpoint has come, so
// resuming from the cursor, after a pause or a lost connection, neither skips nor repeats any.

import { lines, path, pause, Problem, send } from "./api.js";
import { plain, pretty } from "./exact.js";
import { clipped, keyText } from "./format.js";

export const MOST_CHANGES = 200;
const MOST_CHARACTERS = 10_000;
const RETRY_MS = 1000;
const SILENCE_MS = 20_000; // A checkpoint is due every 5 s.

export class Stream {
  changes = [];
  state = "connecting";
  error = null;
  isPaused = false;
  #cursor = "now";
  #count = 0;

  constructor(database) {
    this.database = database;
  }

  /** Takes a cursor, unless there is one, so that a later `follow` starts here. */
  async markNow() {
    if (this.#cursor !== "now") return;
    try {
      for await (const line of await this.#open({ follow: false })) {
        if (line.type === "checkpoint" && this.#cursor === "now") this.#cursor = line.cursor;
      }
    } catch {
      // The feed then starts when it is opened.
    }
  }

  skipToNow() {
    this.#cursor = "now";
    this.changes = [];
  }

  async follow(signal, onChange) {
    const report = (state, error = null) => {
      if (signal.aborted) return;
      Object.assign(this, { state, error });
      onChange();
    };
    report("connecting");
    while (!signal.aborted) {
      try {
        await this.#read(signal, report);
        report("reconnecting");
      } catch (error) {
        if (error.status >= 400 && error.status < 500 && error.status !== 429) return report("stopped", error);
        report("reconnecting", error.status ? error : null);
      }
      await pause(RETRY_MS);
    }
  }

  async #open(options, signal) {
    const body = JSON.stringify({ since: this.#cursor, ...options });
    return lines(await send("POST", path(this.database, "_changes"), { body, signal }));
  }

  async #read(signal, report) {
    const connection = new AbortController();
    const expectLine = () => setTimeout(() => connection.abort(), SILENCE_MS);
    let timer = expectLine();
    let pending = [];
    try {
      for await (const line of await this.#open({}, AbortSignal.any([signal, connection.signal]))) {
        if (signal.aborted) return;
        clearTimeout(timer);
        timer = expectLine();
        if (line.type === "error") throw new Problem(line.status, line.code, line.detail);
        if (line.type === "checkpoint") {
          const rows = pending.reverse().map((change) => row(this.#count++, ...change));
          this.changes = [...rows, ...this.changes].slice(0, MOST_CHANGES);
          this.#cursor = line.cursor;
          pending = [];
          report(line.caught_up ? "live" : "behind");
        } else {
          const changes = line.type === "table_dropped" ? [{ op: "drop", table: line.table, key: [] }] : line.changes;
          pending = [...pending, ...(changes ?? []).map((change) => [line, change])].slice(-MOST_CHANGES);
        }
      }
    } finally {
      clearTimeout(timer);
    }
  }
}

/** Keeps only text, and only so much of it: a document can be 2 MiB. */
function row(id, { time, partition, scn, origin }, { op, table, key, document }) {
  const text = document ? clipped(pretty(document), MOST_CHARACTERS) : null;
  return { id, time, partition, scn: plain(scn), origin, op, table, key: keyText(key), text };
}
