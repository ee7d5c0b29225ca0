// Every App, with what needs attention first.

import { actionButton, syncAll } from "./actions.js";
import { address } from "./api.js";
import { commitSearch } from "./commits.js";
import { h } from "./dom.js";
import { polled } from "./feeds.js";
import { icon } from "./icons.js";
import {
  byline,
  commitLine,
  dated,
  empty,
  hash,
  heading,
  notice,
  paged,
  prose,
  searchBox,
  table,
  unavailable,
} from "./parts.js";
import { appKey, appLink, parameter, refine } from "./route.js";
import { mayAct } from "./session.js";
import { badge, STATES } from "./states.js";
import { count, number, searchTerms } from "./text.js";

const NEEDS_A_PERSON = 5;
const among =
  (...states) =>
  (app) =>
    app.attention < NEEDS_A_PERSON && states.includes(app.state);
const GROUPS = {
  "": { label: "All Apps", tone: "plain", has: () => true },
  attention: { label: "Need attention", icon: "warning", tone: "bad", has: (app) => app.attention >= NEEDS_A_PERSON },
  waiting: { label: "On their way", icon: "clock", tone: "info", has: among("progressing", "pending", "blocked") },
  paused: { label: "Paused", icon: "pause", tone: "calm", has: among("suspended", "pinned") },
  ready: { label: "Ready", icon: "check", tone: "good", has: among("ready") },
};
const FACETS = {
  source: { any: "All Sources", label: "Source", of: (app) => (app.source ? appKey(app.source) : "") },
  ns: { any: "All namespaces", label: "Namespace", of: (app) => app.namespace },
};
const searchable = new WeakMap();

export function fleetView() {
  const feed = polled(address("fleet"), { kept: true });
  const title = h(
    "div.title",
    heading("Apps"),
    mayAct() && feed.data?.apps.length > 0 && h("div.buttons", actionButton("Sync all", "sync", syncAll)),
  );
  return { title: "Apps", body: [title, feed.data ? fleet(feed.data) : unavailable(feed, "the Apps")] };
}

function fleet({ apps, removed, appSets, problems }) {
  return [
    problems.length > 0 &&
      notice(
        { key: "problems", ...STATES.failed },
        "The daemon has a problem",
        problems.map((problem) => h("pre.verbatim", problem)),
      ),
    appSets
      .filter((set) => !set.ready)
      .map((set) =>
        notice(
          { key: appKey(set), ...STATES.failed },
          `The AppSet ${appKey(set)} is not ready`,
          h("pre.verbatim", set.message),
        ),
      ),
    apps.length > 0
      ? listing(apps)
      : h(
          "div.card",
          empty(
            "No Apps yet",
            prose(
              "Add a Source and an App to the files given to `--config`, or as custom resources. They appear here by themselves.",
            ),
          ),
        ),
    removed.length > 0 && leftRunning(removed),
  ];
}

function words(app) {
  if (!searchable.has(app)) {
    const labels = Object.entries(app.labels).map(([name, value]) => `${name}=${value}`);
    const parts = [appKey(app), STATES[app.state]?.label, app.commit?.author, ...labels];
    searchable.set(app, parts.join("\n").toLowerCase());
  }
  return searchable.get(app);
}

function listing(apps) {
  const terms = searchTerms(parameter("q"));
  const inFacets = apps.filter((app) =>
    Object.entries(FACETS).every(([name, { of }]) => ["", of(app)].includes(parameter(name))),
  );
  const named = inFacets.filter((app) => terms.every((term) => words(app).includes(term)));
  const commits = terms.length > 0 && named.length === 0 ? commitSearch(terms, apps) : null;
  const found = commits ? inFacets.filter(commits.concerns) : named;
  const chosen = Object.hasOwn(GROUPS, parameter("show")) ? parameter("show") : "";
  const listed = found.filter(GROUPS[chosen].has);
  const [shown, more] = paged("apps", listed, 50);
  const spread = apps.some((app) => app.namespace !== apps[0].namespace);
  return [
    h(
      "div.tiles",
      { role: "group", "aria-label": "Filter by state" },
      Object.keys(GROUPS).map((name) => tile(name, found, chosen)),
    ),
    h(
      "div.filters",
      searchBox("Find an App, or a commit by hash or subject"),
      Object.keys(FACETS).map((name) => facet(name, apps)),
    ),
    h("div.answers", { role: "status" }, commits?.answers, h("span.unseen", `${count(listed.length, "App")} listed`)),
    h(
      "div.card",
      { key: "apps" },
      listed.length > 0
        ? [
            table(
              "fleet",
              ["State", "App", "Live commit", "Objects"],
              shown.map((app) => row(app, spread)),
            ),
            more,
          ]
        : commits?.searching
          ? h("p.loading", "Searching the commits…")
          : nothingFound(chosen, terms),
    ),
  ];
}

function tile(name, apps, chosen) {
  const group = GROUPS[name];
  const amount = apps.filter(group.has).length;
  const props = {
    class: amount ? group.tone : "plain",
    "aria-pressed": name === chosen,
    onclick: () => refine({ show: name }),
  };
  return h(
    "button.tile",
    props,
    h("span.amount", number(amount)),
    " ",
    h("span.label", group.icon && icon(group.icon), group.label),
  );
}

function facet(name, apps) {
  const { any, label, of } = FACETS[name];
  const values = [...new Set([...apps.map(of), parameter(name)])].filter(Boolean).sort();
  if (values.length < 2 && !parameter(name)) return null;
  const props = {
    key: name,
    "aria-label": label,
    value: parameter(name),
    onchange: (event) => refine({ [name]: event.target.value }),
  };
  return h(
    "select",
    props,
    h("option", { value: "" }, any),
    values.map((value) => h("option", { key: value, value }, value)),
  );
}

function nothingFound(group, terms) {
  const clear = h("a", { href: "./" }, "Show all Apps");
  if (terms.length > 0)
    return empty(
      "No App or recent commit matches",
      "A commit that was just pushed appears once it has been fetched. ",
      clear,
    );
  return empty(group === "attention" ? "Nothing needs attention" : "No App matches these filters", clear);
}

/** A held App's message goes on to give commands, for which the App's view has buttons. */
const briefly = ({ reason, message }) => dated(reason === "PruneHeld" ? message.split("; to ")[0] : message);

function row(app, withNamespace) {
  return h(
    "tr",
    { key: appKey(app) },
    h("td.state", badge(app.state)),
    h(
      "th.app",
      { scope: "row" },
      h("a", { href: appLink(app) }, app.name),
      withNamespace && [" ", h("span.muted", app.namespace)],
      app.message && h("p.message", { title: app.message }, briefly(app)),
    ),
    h(
      "td.commit",
      app.commit
        ? [h("p.line", commitLine(app.commit)), h("p.by.muted", byline(app.commit))]
        : h("p.muted", app.source ? "Nothing deployed yet" : "No Git source"),
      app.newest && h("p.behind", icon("clock"), hash(app.newest.hash), " is not live"),
    ),
    h("td.counts", h("p.muted", count(app.counts.objects, "object")), flags(app.counts)),
  );
}

const flags = (counts) =>
  [
    ["held", "trash"],
    ["drifted", "drift"],
    ["contested", "warning"],
  ].map(
    ([name, shape]) =>
      counts[name] > 0 && h("p.mark.warn", { key: name }, icon(shape), `${number(counts[name])} ${name}`),
  );

function leftRunning(removed) {
  const [shown, more] = paged("removed", removed, 10);
  return notice(
    { key: "removed", tone: "plain", icon: "question" },
    "Removed Apps whose objects still run",
    h(
      "ul",
      shown.map((app) =>
        h("li", { key: appKey(app) }, h("strong", appKey(app)), `, ${count(app.objects, "object")}: `, app.message),
      ),
    ),
    more,
  );
}
