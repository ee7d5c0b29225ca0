// Shows a plan, object by object, with what cannot be undone first. The daemon is the judge of that.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { empty, fieldPath, hash, objectName, paged, told } from "./parts.js";
import { objectLink } from "./route.js";
import { capital, count, sentence } from "./text.js";
import { yamlText } from "./yaml.js";

const FATES = {
  failed: ["Would fail", "bad"],
  pruned: ["Would be deleted", "bad"],
  recreated: ["Would be recreated", "bad"],
  held: ["Held for approval", "warn"],
  created: ["Would be created", "good"],
  configured: ["Would change", "info"],
  skipped: ["Differs, and is left so", "warn"],
};

const isWithin = (path, outer) => path.startsWith(outer) && /^($|[.[])/.test(path.slice(outer.length));

export const destructive = (plan) => plan.objects.filter((object) => object.destructive);
export const isDeletion = (object) => ["deletion", "removal"].includes(object.destructive?.kind);

export const gravestFirst = (one, other) =>
  (other.destructive?.gravity ?? 0) - (one.destructive?.gravity ?? 0) ||
  (other.destructive?.count ?? 0) - (one.destructive?.count ?? 0);

/** What else goes with a change. Only the overview has `takes`, which says it in general terms if no more is known. */
export function loss({ destructive, takes }) {
  const text = destructive?.message || (takes && `takes along ${takes}`);
  return text && h("p.mark.bad", icon("warning"), `${capital(text)}.`);
}

/** `name` tells this view from another of the same plan. */
export function planView(app, plan, name) {
  const { objects, revision, ready, reason, message, failed } = plan;
  const rank = (object) => Object.keys(FATES).indexOf(object.action);
  const differs = (object) =>
    object.destructive ||
    (rank(object) >= 0 && (object.action !== "skipped" || object.changes.length + object.stripped.length > 0));
  const grave = destructive(plan).length;
  const [shown, more] = paged(
    `${name} ${plan.planId}`,
    objects.filter(differs).sort((one, other) => gravestFirst(one, other) || rank(one) - rank(other)),
    grave + 20,
  );
  const cause = app.error && reason === app.reason ? "Mend the problem above first." : sentence(message);
  if (shown.length > 0)
    return [
      grave > 0 && h("p.caution.bad", icon("warning"), `${count(grave, "change")} cannot be undone.`),
      failed && h("p.caution.bad", icon("cross"), h("span.verbatim", "The plan is incomplete. ", cause)),
      shown.map((object) => difference(app, object)),
      more,
    ];
  if (ready || (objects.length > 0 && !failed))
    return empty("Nothing would change", revision && ["The cluster equals Git at ", hash(revision), "."]);
  return empty("There is no plan", h("span.verbatim", cause));
}

function fateOf(object) {
  if (object.action === "held" && isDeletion(object)) return ["Deletion held", "warn"];
  if (object.action === "skipped" && object.destructive) return ["Not yet", "warn"];
  const [fate, tone] = FATES[object.action];
  return [fate, object.destructive && object.action !== "held" ? "bad" : tone];
}

function difference(app, object) {
  const [fate, tone] = fateOf(object);
  const key = `${object.apiVersion} ${object.namespace} ${objectName(object)}`;
  // A list or map that goes because all its items are stripped would be shown twice.
  const isTold = ({ path, from, to }) => {
    const within = object.stripped.filter((field) => isWithin(field.path, path));
    const items = to == null && from && typeof from === "object" ? Object.values(from) : [];
    const isStripped = (item) => within.some(({ value }) => JSON.stringify(value) === JSON.stringify(item));
    return within.some((field) => field.path === path) || (items.length > 0 && items.every(isStripped));
  };
  const [fields, more] = paged(
    key,
    [
      ...object.changes.filter((change) => !isTold(change)),
      ...object.stripped.map(({ path, value, manager }) => ({
        path,
        from: value,
        note: `to be stripped from ${manager || "no manager"}`,
      })),
    ],
    30,
  );
  return h(
    "article.difference",
    { key },
    h(
      "header",
      h(
        "h3",
        object.action === "created"
          ? objectName(object)
          : h("a", { href: objectLink(app, object) }, objectName(object)),
      ),
      h("span.muted", object.namespace),
      h("span.badge", { class: tone }, fate),
    ),
    loss(object),
    object.message && object.action !== "held" && h("p.muted", told(app, object.message)),
    fields.length > 0 && h("ul.changes", fields.map(change)),
    more,
  );
}

function change({ path, from, to, note }) {
  const side = (tag, sign, spoken, value) =>
    value != null &&
    h(tag, h("span.sign", { "aria-hidden": true }, sign), h("span.unseen", spoken), h("span", yamlText(value)));
  return h(
    "li",
    { key: path },
    h("p", fieldPath(path), note && [" ", h("span.muted", note)]),
    side("del", "−", "Now: ", from),
    side("ins", "+", "After a sync: ", to),
  );
}
