// An App's objects, with those in trouble first.

import { h } from "./dom.js";
import { empty, paged, searchBox, section, table, told, when } from "./parts.js";
import { objectLink, parameter } from "./route.js";
import { HEALTHS, mark } from "./states.js";
import { capital, compare, count, number, searchTerms } from "./text.js";

const SEARCHED_FROM = 10;
const TONES = { failed: "bad", held: "warn" };
const ordered = new WeakMap();

export const objectKey = (object) => [object.group, object.kind, object.namespace, object.name].join("/");

function urgency(object) {
  if (object.action === "failed" || object.health === "Failed") return 0;
  if (object.action === "held" || object.contested || (object.drifted && object.action === "skipped")) return 1;
  return ["Current", "Unknown"].includes(object.health) ? 3 : 2;
}

function inOrder(all) {
  const order = (one, other) =>
    urgency(one) - urgency(other) || compare(one.kind, other.kind) || compare(one.name, other.name);
  if (!ordered.has(all)) ordered.set(all, all.toSorted(order));
  return ordered.get(all);
}

const words = (object) =>
  `${object.kind}/${object.name} ${object.namespace} ${object.action} ${HEALTHS[object.health]?.label}`.toLowerCase();

export function objects(app) {
  const terms = searchTerms(parameter("q"));
  const found = inOrder(app.objects).filter((object) => terms.every((term) => words(object).includes(term)));
  const [shown, more] = paged("objects", found, 50);
  const searched = app.objects.length >= SEARCHED_FROM || parameter("q");
  return section(
    "objects",
    ["Objects ", h("span.muted", number(app.objects.length))],
    searched ? searchBox("Search objects") : found.length > 0 && h("span.muted", "Open one to see who owns each field"),
    found.length > 0
      ? [
          table(
            "objects",
            ["Object", "Health", "Last action"],
            shown.map((object) => row(app, object)),
          ),
          more,
        ]
      : app.objects.length > 0
        ? empty("No object matches", "Search by kind, name, namespace, health or action.")
        : empty("No objects to show", "They appear after the first pass that builds the App."),
  );
}

function row(app, object) {
  const { action, lastAction, reported } = object;
  // A reconcile skips what it has already deleted, while a finalizer keeps it.
  const isLeftAlone = action === "skipped" && lastAction?.action !== "pruned";
  const last = TONES[action] || isLeftAlone || !lastAction ? { action } : lastAction;
  const flags = [
    object.hook && `${object.hook} hook`,
    object.contested ? "Contested" : object.drifted && (action === "skipped" ? "Drifted" : "Drift repaired"),
    reported.length > 0 && `${count(reported.length, "field")} reported`,
  ];
  return h(
    "tr",
    { key: objectKey(object) },
    h(
      "th",
      { scope: "row" },
      h("a", { href: objectLink(app, object) }, h("span.kind", `${object.kind}/`), object.name),
      " ",
      h("span.muted", object.namespace),
      flags.map((flag) => flag && [" ", h("span.tag", flag)]),
      object.message && action !== "held" && h("p.message", told(app, object.message)),
    ),
    h("td", mark(HEALTHS, object.health)),
    h(
      "td",
      h("span.mark", { class: TONES[last.action] }, capital(last.action)),
      last.time && [" ", h("span.muted", when(last.time))],
    ),
  );
}
