// The frame around the views, and the address of each: #/VIEW/DATABASE/TABLE.

import { conflicts } from "./conflicts.js";
import { documents } from "./documents.js";
import { h, render } from "./dom.js";
import { changes } from "./feed.js";
import { clock } from "./format.js";
import { groups } from "./groups.js";
import { links } from "./links.js";
import { Monitor } from "./monitor.js";
import { overview } from "./overview.js";
import { schemas } from "./schemas.js";
import { snapshots } from "./snapshots.js";
import { Stream } from "./stream.js";
import { button, code, empty, failure, field, loading, notice } from "./widgets.js";

const VIEWS = [
  { name: "overview", title: "Overview", show: overview, isOfCluster: true },
  { name: "documents", title: "Documents", show: documents },
  { name: "schemas", title: "Schemas", show: schemas },
  { name: "changes", title: "Changes", show: changes },
  { name: "groups", title: "Groups", show: groups },
  { name: "links", title: "Links", show: links, isOfCluster: true, needsAll: true },
  { name: "conflicts", title: "Conflicts", show: conflicts },
  { name: "snapshots", title: "Snapshots", show: snapshots },
];
const ALLOWED = { read: ["read"], write: ["read", "write"], admin: ["read", "write", "admin"] };

export function brand() {
  return h(
    "div.brand",
    {},
    h("img", { src: "/_console/icon.svg", alt: "", width: 28, height: 28 }),
    "Espresso",
  );
}

/** `signOut` is null on a server that has no token. Everything stops at the signal. */
export function showShell(app, grant, signOut, signal) {
  const may = (need, database) =>
    ALLOWED[grant.role].includes(need) && [database, "*"].includes(grant.database);
  const views = VIEWS.filter((view) => !view.needsAll || may("read", "*"));
  const monitor = new Monitor();
  const navigation = h("nav", { "aria-label": "Views" });
  const chooser = h("select", {
    onchange: () => (location.hash = address(place().view.name, chooser.value)),
  });
  const heading = h("h1", { tabindex: -1 });
  const [where, banner, content] = [h("p.muted"), h("div"), h("div", {}, loading())];
  let shown = null;
  let feed = null;
  let leaving = new AbortController();

  app.replaceChildren(
    h(
      "div.shell",
      {},
      button("Skip to content", () => heading.focus(), { class: "skip" }),
      h("aside", {}, brand(), field("Database", chooser), navigation, identity(grant, signOut)),
      h("main", {}, h("header", {}, heading, where), banner, content),
    ),
  );
  monitor.addEventListener("change", update, { signal });
  addEventListener("hashchange", update, { signal });
  monitor.start(grant.database, signal);

  function place() {
    // Names are plain ASCII words, so the address needs no escaping.
    const [, name, database, ...rest] = location.hash.split("/").map((part) => part || undefined);
    return {
      view: views.find((view) => view.name === name) ?? views[0],
      database: database ?? feed?.database ?? Object.keys(monitor.cluster.databases)[0],
      rest,
    };
  }

  function update() {
    render(banner, monitor.error && disconnected(monitor));
    if (!monitor.cluster) return;
    const { view, database, rest } = place();
    const names = Object.keys(monitor.cluster.databases);
    const exists = names.includes(database);
    const link = ({ name, title }) =>
      h(
        "a",
        { href: address(name, database), "aria-current": name === view.name && "page" },
        title,
      );
    render(navigation, views.map(link));
    render(
      chooser,
      names.map((name) => h("option", { value: name, "data-key": name }, name)),
    );
    render(
      where,
      "Datacenter ",
      h("strong", {}, monitor.cluster.datacenter),
      ` · through ${location.host}`,
    );

    const wanted = JSON.stringify([view.name, database, rest, exists]);
    if (wanted === shown) return;
    shown = wanted;
    chooser.value = database;
    open(view, exists ? database : null, rest, database);
  }

  async function open(view, database, rest, asked) {
    const root = h("div.stack");
    const hadFocus =
      content.contains(document.activeElement) || document.activeElement === document.body;
    leaving.abort();
    leaving = new AbortController();
    for (const dialog of app.querySelectorAll("dialog")) dialog.close();
    content.replaceChildren(root);
    render(heading, view.title);
    document.title = [view.title, database, "Espresso"].filter(Boolean).join(" · ");
    if (hadFocus && feed) heading.focus();
    if (!database && !view.isOfCluster) return render(root, noDatabase(asked));
    if (database && feed?.database !== database) feed = new Stream(database);
    const href = (name, ...more) => address(name, database, ...more);
    try {
      await view.show(root, {
        database,
        rest,
        monitor,
        feed,
        may,
        href,
        signal: AbortSignal.any([signal, leaving.signal]),
      });
    } catch (error) {
      render(
        root,
        failure(error),
        h(
          "div",
          {},
          button("Try again", () => open(view, database, rest, asked)),
        ),
      );
    }
  }
}

function address(...parts) {
  return `#/${parts.filter(Boolean).join("/")}`;
}

function identity({ name, role, database }, signOut) {
  if (!signOut)
    return h("footer", {}, h("p", {}, "No token is set: this server is open on loopback."));
  const scope = `${role} on ${database === "*" ? "all databases" : database}`;
  return h(
    "footer",
    {},
    h("p", {}, h("strong", {}, name ?? "Admin secret"), scope),
    button("Sign out", signOut),
  );
}

function disconnected({ error, answeredAt }) {
  const age = answeredAt ? ` What you see is from ${clock(answeredAt)}.` : "";
  return notice("bad", h("strong", {}, "Disconnected. "), `${error.message}${age} Trying again.`);
}

function noDatabase(name) {
  const title = name ? `There is no database ${name}` : "No database yet";
  return h("div.card", {}, empty(title, "Make one with ", code("espresso create NAME"), "."));
}
