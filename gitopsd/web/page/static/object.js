// One live object: who wrote each field, and what becomes of it.

import { actionButton, overviewOf, rotate } from "./actions.js";
import { address, pathOf } from "./api.js";
import { absent } from "./app.js";
import { blame } from "./blame.js";
import { h } from "./dom.js";
import { snapshot } from "./feeds.js";
import { icon } from "./icons.js";
import { objectKey } from "./objects.js";
import {
  breadcrumbs,
  dotted,
  empty,
  hash,
  heading,
  objectName,
  refresher,
  remarks,
  section,
  unavailable,
} from "./parts.js";
import { appLink, parameter } from "./route.js";
import { mayAct } from "./session.js";
import { HEALTHS, mark } from "./states.js";
import { stripLog } from "./strips.js";

export function objectView(name) {
  const id = {
    kind: parameter("kind"),
    name: parameter("object"),
    namespace: parameter("namespace"),
    group: parameter("group"),
  };
  const feed = overviewOf(name);
  const app = feed.error?.status === 404 ? null : feed.data;
  const report = app?.objects.find((object) => objectKey(object) === objectKey(id));
  const body = [
    breadcrumbs(["Apps", "./"], [name.name, appLink(name)], [objectName(id)]),
    h(
      "div.title",
      heading(h("span.kind", `${id.kind}/`), id.name),
      report && mark(HEALTHS, report.health, "badge"),
      report?.generated && mayAct() && h("div.buttons", actionButton("Rotate", "sync", () => rotate(app, report))),
    ),
    app ? details(app, id, report) : absent(feed, name),
  ];
  return { title: `${objectName(id)} · ${name.name}`, body };
}

/** Changes when the daemon learns something new about the object. */
function versionOf(app, id, report) {
  const strips = app.stripped.filter((strip) => objectKey(strip) === objectKey(id));
  const { health, lastAction, contested, reported, action, changes } = report ?? {};
  const left = ["skipped", "failed", "held"].includes(action) && [action, changes];
  return JSON.stringify([
    app.commit?.hash,
    app.newest?.hash,
    app.state,
    health,
    lastAction,
    contested,
    reported,
    left,
    strips,
  ]);
}

function details(app, id, report) {
  const path = `${pathOf(app)}/objects/${encodeURIComponent(id.kind)}/${encodeURIComponent(id.name)}`;
  const feed = snapshot(address(path, { namespace: id.namespace, group: id.group }), versionOf(app, id, report));
  const object = feed.error && !feed.error.passing ? null : feed.data;
  if (!object) return h("div.card", unavailable(feed, "the object"));
  const notes = [
    app.suspended && "The App is suspended: nothing is stripped or restored until it is resumed.",
    report?.message,
    ...object.notes,
  ];
  return [
    h(
      "p.subtitle.muted",
      dotted(
        object.namespace ? `In ${object.namespace}` : "Cluster-wide",
        object.revision && ["judged against ", hash(object.revision)],
        object.kind === "Secret" && h("span.mark", icon("lock"), "values are masked"),
      ),
    ),
    remarks(notes.filter(Boolean)),
    section(
      "fields",
      "Fields",
      refresher(feed),
      object.fields.length > 0
        ? blame(object)
        : object.exists
          ? empty("It has no fields besides its name")
          : empty(
              "It is not in the cluster",
              "The ",
              h("a", { href: appLink(app) }, "App"),
              " says whether a sync would create it.",
            ),
    ),
    object.stripped.length > 0 && stripLog(object.stripped),
  ];
}
