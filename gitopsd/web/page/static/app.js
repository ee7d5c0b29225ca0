// One App: where it stands, what is wrong, and what can be done about it.

import { actionButton, approve, decline, overviewOf, resume, suspend, sync } from "./actions.js";
import { h } from "./dom.js";
import { dependencies } from "./graph.js";
import { timeline } from "./history.js";
import { objects } from "./objects.js";
import {
  breadcrumbs,
  byline,
  commitLine,
  dated,
  dotted,
  empty,
  heading,
  notice,
  objectName,
  paged,
  prose,
  remarks,
  unavailable,
  when,
} from "./parts.js";
import { isResumable, pendingChanges } from "./pending.js";
import { isDeletion, loss } from "./plan.js";
import { objectLink } from "./route.js";
import { mayAct } from "./session.js";
import { badge, lookOf, STATES } from "./states.js";
import { stripLog } from "./strips.js";
import { count, spaced } from "./text.js";

export function appView(name) {
  const feed = overviewOf(name);
  const app = feed.error?.status === 404 ? null : feed.data;
  const pending = app && pendingChanges(app, versionOf(app));
  const body = [
    breadcrumbs(["Apps", "./"], [name.name]),
    h("div.title", heading(name.name), app && [badge(app.state), actions(app, pending.syncPlan)]),
    app ? overview(app, pending.view) : absent(feed, name),
  ];
  return { title: name.name, body };
}

export function absent(feed, name) {
  if (feed.error?.status !== 404) return unavailable(feed, "the App");
  return h(
    "div.card",
    empty(
      `There is no App ${name.namespace}/${name.name}`,
      "It may have been removed, or belong to another shard. ",
      h("a", { href: "./" }, "Show all Apps"),
    ),
  );
}

function actions(app, syncPlan) {
  if (!mayAct()) return h("p.buttons.muted", "Your token is read-only. Actions need the full API token.");
  const resumable = isResumable(app);
  // With one key, Suspend turns into Resume and back without losing the focus.
  return h(
    "div.buttons",
    !app.suspended && actionButton("Suspend", "pause", () => suspend(app), { key: "pause" }),
    !app.suspended && actionButton("Sync", "sync", () => sync(app, syncPlan), { style: resumable ? "" : "primary" }),
    resumable &&
      actionButton("Resume", "play", () => resume(app), { key: app.suspended ? "pause" : "unpin", style: "primary" }),
  );
}

/** Changes when the App does, and not for a reconcile that found the same again. */
function versionOf(app) {
  const written = app.objects.reduce(
    (latest, { lastAction }) => (lastAction?.time > latest ? lastAction.time : latest),
    "",
  );
  const { commit, newest, state, reason, counts, pin, held, origin } = app;
  const left = app.objects
    .filter((object) => object.action === "skipped")
    .map(({ changes, reported }) => [changes, reported]);
  return JSON.stringify([commit?.hash, newest?.hash, state, reason, counts, pin, held, origin, written, left]);
}

function overview(app, pending) {
  return [
    situation(app),
    app.held && held(app),
    facts(app),
    remarks(app.notes),
    h(
      "div.columns",
      h(
        "div.wide",
        objects(app),
        pending,
        app.stripped.length > 0 && stripLog(app.stripped, app),
        dependencies(app),
      ),
      h("div.narrow", timeline(app)),
    ),
  ];
}

function facts(app) {
  const { origin, commit, newest } = app;
  const path = origin?.path === "." ? "top directory" : origin?.path;
  const fact = (term, main, more) => h("div", { key: term }, h("dt", term), h("dd", h("p", main), h("p.muted", more)));
  return h(
    "dl.card.facts",
    fact("Live commit", commit ? commitLine(commit) : "None", commit && byline(commit)),
    newest && fact("Newest in Git, not live", commitLine(newest), byline(newest)),
    origin && fact("Source", origin.url || origin.chart, dotted(origin.ref, path, origin.url && origin.chart)),
    fact("Last pass", when(app.reconciledAt) || "None yet", dotted(app.mode && `${app.mode} mode`, app.namespace)),
  );
}

function situation(app) {
  const { suspension, pin } = app;
  if (app.state === "ready" || (app.held && app.reason === "PruneHeld")) return null;
  const look = lookOf(STATES, app.state);
  const detail = app.error || app.message;
  const explained = app.state === "suspended" && suspension;
  const advice = explained ? `Nothing is applied, repaired or pruned until ${wayOut(app)}.` : app.advice;
  return notice(
    { key: "situation", ...look },
    ["failed", "blocked"].includes(app.state) ? spaced(app.reason) : look.label,
    detail &&
      !explained &&
      (app.error ? h("pre.verbatim", { tabindex: 0 }, detail) : h("p.verbatim", dated(detail))),
    suspension && suspended(suspension),
    pin && h("p", `${pin.automatic ? "Automatically pinned" : "Pinned"} to revision ${pin.to} `, when(pin.since), "."),
    advice && h("p.advice", !explained && h("strong", "What to do: "), prose(advice)),
  );
}

function wayOut({ suspension, namespace, name }) {
  if (suspension.by === "spec") return "that is unset";
  return `it ends. To end it now, ${mayAct() ? "press Resume or " : ""}run \`gitopsd resume ${namespace}/${name}\``;
}

function suspended({ by, reason, since, until }) {
  if (by === "spec") return h("p", prose("Its spec has `suspend: true`, so it cannot be resumed from here."));
  return h(
    "p",
    dotted(
      reason && h("q", reason),
      since && ["began ", when(since)],
      until ? ["ends ", when(until)] : "until it is resumed",
    ),
  );
}

function held(app) {
  const { objects } = app.held;
  const [shown, more] = paged("held", objects, 5);
  const [one, deletes] = [objects.length === 1, objects.every(isDeletion)];
  const them = one ? "it" : "them";
  return notice(
    { key: "held", ...STATES.held },
    `${count(objects.length, deletes ? "deletion" : "change")} ${one ? "waits" : "wait"} for approval`,
    h(
      "ul",
      shown.map((object) =>
        h(
          "li",
          h("a", { href: objectLink(app, object) }, objectName(object)),
          object.message && [": ", object.message],
          loss(object),
        ),
      ),
    ),
    more,
    h(
      "p",
      deletes
        ? `Approve to delete ${them}, or decline to leave ${them} running unmanaged. ` +
            `To keep managing ${them}, put ${them} back in Git.`
        : `Approve to go ahead, or decline to leave ${one ? "the object as it is" : "the objects as they are"}.`,
    ),
    mayAct() &&
      h(
        "div.choices",
        actionButton(deletes ? "Review and delete" : "Review and approve", "trash", () => approve(app), { key: "approve" }),
        actionButton("Decline", "shield", () => decline(app)),
      ),
  );
}
