// What an operator can do to an App. Each action that follows a plan names it, so the daemon does that or nothing.

import { address, get, pathOf, post } from "./api.js";
import { isDialogOpen, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { polled, refreshNow, refreshSnapshots } from "./feeds.js";
import { icon } from "./icons.js";
import { commitLine, dotted, hash, objectName, when } from "./parts.js";
import { destructive, gravestFirst, isDeletion, loss, planView } from "./plan.js";
import { appKey, groupOf, parameter } from "./route.js";
import { redraw } from "./screen.js";
import { mark, RESULTS } from "./states.js";
import { count, sentence, shortHash } from "./text.js";
import { toast } from "./toast.js";

const DURATIONS = {
  "": "Until it is resumed",
  "30m": "30 minutes",
  "2h": "2 hours",
  "8h": "8 hours",
  "24h": "1 day",
  "168h": "1 week",
};
const CHANGED = "The plan changed while you were reading, so nothing was done. This is the new one.";
const running = new Set();

export const overviewOf = (app) => polled(address(`${pathOf(app)}/overview`));

/** The button stays focusable while it works, which a disabled button would not. */
export function actionButton(label, shape, action, { key = label, style = "", spoken } = {}) {
  const job = `${parameter("app")} ${spoken ?? label}`;
  const onclick = async () => {
    if (running.has(job)) return;
    running.add(job);
    redraw();
    try {
      await action();
    } catch (error) {
      if (error.status !== 401) toast(sentence(error.message), { bad: true });
    }
    running.delete(job);
    redraw();
  };
  const props = { key, class: style, "aria-label": spoken, "aria-disabled": running.has(job), onclick };
  return h("button", props, icon(shape), label);
}

async function act(path, parameters) {
  try {
    return await post(path, parameters);
  } finally {
    refreshNow();
  }
}

export async function syncAll() {
  toast(`Fetching, then syncing ${count((await act("sync")).queued.length, "App")}.`);
}

/**
 * Has a person confirm a plan. The action is an object with `dialog(plan)`, and `perform(plan, values)`, which names the
 * plan to the daemon. Where a plan leaves nothing to confirm, `dialog` gives null and `unneeded` is said instead.
 */
function asking(action, plan, problem = "") {
  const dialog = action.dialog(plan);
  if (dialog) return { ...dialog, problem, late: true, submit: (values) => attempt(action, plan, values) };
  toast(action.unneeded(plan), { bad: true });
  return null;
}

/** Returns the dialog that asks again if the plan has changed, and otherwise null. */
async function attempt(action, plan, values) {
  // An empty parameter is left out, which would leave the action unbound.
  if (!plan.planId) throw new Error("The plan has no id, so nothing was done. Reload the page.");
  try {
    await action.perform(plan, values);
    return null;
  } catch (error) {
    if (!error.plan) throw error;
    refreshSnapshots();
    return asking(action, error.plan, CHANGED);
  }
}

/** A plan takes a while, and its dialog must not open over another App or in the place of another dialog. */
function show(app, dialog) {
  if (dialog && parameter("app") === appKey(app) && !isDialogOpen()) openDialog(dialog);
  else if (dialog?.problem) toast(`The plan of ${app.name} had changed, so nothing was done.`, { bad: true });
}

const planOf = async (app, subject) => (await get(`${pathOf(app)}/plan`, subject)).apps[0];

/** The dialog covers the App's error, so the plan has to give its failures in full. */
const preview = (app, plan) =>
  h(
    "div.preview",
    { tabindex: 0, role: "group", "aria-label": "What would change" },
    planView({ ...app, error: "" }, plan, "dialog"),
  );

/** The plan's commit may be one that the overview has not seen yet. */
function commitOf(app, { revision }) {
  const known = [app.newest, app.commit].find((commit) => commit?.hash === revision);
  return revision && h("div.target", h("p.muted", "Deploys"), h("p", known ? commitLine(known) : hash(revision)));
}

/**
 * `shown` is the plan on screen, if there is one. The page may have refreshed it since it was read, so a manual App's
 * plan, and one that cannot be undone, is confirmed in a dialog that holds still.
 */
export async function sync(app, shown) {
  const action = {
    dialog: (plan) => ({
      title: `Sync ${app.name}`,
      confirm: "Sync",
      dangerous: destructive(plan).length > 0,
      wide: true,
      body: () => [commitOf(app, plan), preview(app, plan)],
    }),
    async perform({ planId }) {
      try {
        const reply = await act("sync", { app: appKey(app), plan: planId, wait: "true", timeout: "50s" });
        const [{ revision }] = reply.apps;
        toast(`${app.name} is in sync${revision && ` at ${shortHash(revision)}`}.`);
      } catch (error) {
        // With these the sync was carried out, so there is nothing left to confirm.
        if (!["NotReady", "Timeout"].includes(error.reason)) throw error;
        toast(sentence(error.message), { bad: true });
      }
    },
  };
  const plan = shown ?? (await planOf(app));
  const needsConfirming = destructive(plan).length > 0 || app.mode === "manual";
  show(app, needsConfirming ? asking(action, plan) : await attempt(action, plan));
}

export function suspend(app) {
  openDialog({
    title: `Suspend ${app.name}`,
    confirm: "Suspend",
    body: () => [
      h("p", "Nothing is applied, repaired or pruned while it is suspended. Its objects keep running."),
      h(
        "label",
        "Reason",
        h("input", { name: "reason", maxlength: 255, autocomplete: "off", placeholder: "Shown to whoever looks next" }),
      ),
      h(
        "label",
        "Duration",
        h(
          "select",
          { name: "for" },
          Object.entries(DURATIONS).map(([value, label]) => h("option", { value }, label)),
        ),
      ),
    ],
    async submit(values) {
      await act(`${pathOf(app)}/suspend`, { ...values, reason: values.reason.trim() });
      toast(`${app.name} is suspended.`);
    },
  });
}

export async function resume(app) {
  const action = {
    dialog: (plan) => ({
      title: `Resume ${app.name}`,
      confirm: "Resume",
      dangerous: destructive(plan).length > 0,
      wide: true,
      body: () => [
        app.pin
          ? h("p", "This ends the rollback. If Git still has what was rolled back, that is deployed again.")
          : h("p", "This ends the suspension, and the App follows Git again."),
        commitOf(app, plan),
        preview(app, plan),
      ],
    }),
    async perform({ planId }) {
      await act(`${pathOf(app)}/resume`, { plan: planId });
      toast(`${app.name} follows Git again.`);
    },
  };
  show(app, asking(action, await planOf(app, { resume: true })));
}

export async function rollBack(app, entry) {
  const action = {
    dialog: (plan) => ({
      title: `Roll ${app.name} back to revision ${entry.id}`,
      confirm: "Roll back",
      dangerous: true,
      wide: true,
      body: () => [
        h(
          "div.target",
          h("p", entry.revision && [hash(entry.revision), " "], h("strong", entry.subject || `Chart ${entry.chart}`)),
          h(
            "p.muted",
            dotted(mark(RESULTS, entry.result), entry.author && h("span", entry.author), ["deployed ", when(entry.time)]),
          ),
        ),
        h("p", app.suspended && "This ends the suspension. ", "The App then ignores new commits until it is resumed."),
        preview(app, plan),
      ],
    }),
    async perform({ planId }) {
      await act(`${pathOf(app)}/rollback`, { to: entry.id, plan: planId });
      toast(`Rolling ${app.name} back to revision ${entry.id}.`);
    },
  };
  show(app, asking(action, await planOf(app, { rollback: entry.id })));
}

const heldIn = (plan) => plan.objects.filter((object) => object.action === "held").sort(gravestFirst);

/** The form that the daemon cannot take for another object's name. */
const fullName = (object) => [`${object.kind}.${groupOf(object)}`, object.namespace, object.name].filter(Boolean).join("/");

const nothingHeld = (verb) => (plan) =>
  `Nothing was ${verb}: ${plan.failed ? plan.message : "with what Git has now, nothing is held."}`;

function heldName(object) {
  const place = dotted(object.namespace && `in ${object.namespace}`, groupOf(object));
  return [h("strong", objectName(object)), " ", h("span.muted", place)];
}

export async function approve(app) {
  const action = {
    unneeded: nothingHeld("approved"),
    dialog(plan) {
      const objects = heldIn(plan);
      if (objects.length === 0) return null;
      const deletes = objects.every(isDeletion);
      const what = deletes ? `Delete ${count(objects.length, "object")}` : `Approve ${count(objects.length, "change")}`;
      const item = (object) =>
        h(
          "li",
          { key: fullName(object) },
          heldName(object),
          !deletes && isDeletion(object) && [" ", h("span.tag", "To be deleted")],
          loss(object),
        );
      return {
        title: `${what} of ${app.name}?`,
        confirm: what,
        dangerous: true,
        body: () => [
          h("p", "This cannot be undone. Changing Git back later does not bring back any data."),
          h("ul.doomed", { tabindex: 0, "aria-label": "Held changes" }, objects.map(item)),
        ],
      };
    },
    async perform(plan) {
      const { approved } = await act(`${pathOf(app)}/approve`, { plan: plan.planId });
      toast(`Approved ${count(approved.length, heldIn(plan).every(isDeletion) ? "deletion" : "change")}.`);
    },
  };
  show(app, asking(action, await planOf(app)));
}

export async function decline(app) {
  const choice = (object) =>
    h(
      "li",
      { key: fullName(object) },
      h(
        "label.choice",
        h("input", { type: "checkbox", name: fullName(object), checked: true }),
        h(
          "span",
          heldName(object),
          h("span.message", isDeletion(object) ? "Keeps running, and is no longer managed." : "Is not changed."),
        ),
      ),
    );
  const action = {
    unneeded: nothingHeld("declined"),
    dialog: (plan) =>
      heldIn(plan).length > 0 && {
        title: `Decline held changes of ${app.name}`,
        confirm: "Decline",
        body: () => [
          h("p", "The chosen objects are left as they are. The others stay held."),
          h("ul.doomed", { "aria-label": "Held changes" }, heldIn(plan).map(choice)),
        ],
      },
    async perform(plan, values) {
      const chosen = Object.keys(values);
      // With no object named, the daemon declines them all.
      if (chosen.length === 0) throw new Error("Choose at least one object.");
      const object = chosen.length < heldIn(plan).length ? chosen : [];
      const { declined } = await act(`${pathOf(app)}/decline`, { object, plan: plan.planId });
      toast(`Declined ${count(declined.length, "change")}.`);
    },
  };
  show(app, asking(action, await planOf(app)));
}

export function rotate(app, object) {
  openDialog({
    title: `Rotate ${objectName(object)}?`,
    confirm: "Rotate",
    dangerous: true,
    body: () => [
      h("p", "Its generated values are replaced by new random ones, and so is what the chart derives from them."),
      h("p", "The old values cannot be had back. Whatever has stored one, such as a database, must be given the new one."),
    ],
    async submit() {
      await act(`${pathOf(app)}/rotate`, { object: fullName(object) });
      toast(`${objectName(object)} gets new values.`);
    },
  });
}
