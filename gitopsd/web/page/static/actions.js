// What an operator can do to an App.

import { address, pathOf, post } from "./api.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { polled, refreshNow } from "./feeds.js";
import { icon } from "./icons.js";
import { commitLine, dotted, hash, objectName, when } from "./parts.js";
import { appKey, parameter } from "./route.js";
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
const running = new Set();

export const overviewOf = (app) => polled(address(`${pathOf(app)}/overview`));

/** The button stays focusable while it works, which a disabled button would not. */
export function actionButton(label, shape, action, { key = label, style = "" } = {}) {
  const job = `${parameter("app")} ${label}`;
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
  return h("button", { key, class: style, "aria-disabled": running.has(job), onclick }, icon(shape), label);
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

export async function sync(app) {
  const [{ revision }] = (await act("sync", { app: appKey(app), wait: "true", timeout: "50s" })).apps;
  toast(`${app.name} is in sync${revision && ` at ${shortHash(revision)}`}.`);
}

export function suspend(app) {
  openDialog({
    title: `Suspend ${app.name}`,
    confirm: "Suspend",
    body: [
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

export function resume(app) {
  const submit = async () => {
    await act(`${pathOf(app)}/resume`);
    toast(`${app.name} follows Git again.`);
  };
  if (!app.pin) return submit();
  return openDialog({
    title: `Resume ${app.name}`,
    confirm: "Resume",
    body: [
      h("p", "This ends the rollback. If Git still has what was rolled back, that is deployed again."),
      app.newest && h("div.target", h("p.muted", "Newest in Git"), h("p", commitLine(app.newest))),
    ],
    submit,
  });
}

export function rollBack(app, entry) {
  openDialog({
    title: `Roll ${app.name} back to revision ${entry.id}`,
    confirm: "Roll back",
    dangerous: true,
    body: [
      h(
        "div.target",
        h("p", entry.revision && [hash(entry.revision), " "], h("strong", entry.subject || `Chart ${entry.chart}`)),
        h(
          "p.muted",
          dotted(mark(RESULTS, entry.result), entry.author && h("span", entry.author), ["deployed ", when(entry.time)]),
        ),
      ),
      h(
        "p",
        "The App then ignores new commits until it is resumed. Objects that this revision lacks are pruned, through the prune guard.",
      ),
    ],
    async submit() {
      await act(`${pathOf(app)}/rollback`, { to: entry.id });
      toast(`Rolling ${app.name} back to revision ${entry.id}.`);
    },
  });
}

export const approve = (app) => openDialog(approval(app));

function approval(app, problem = "") {
  const { digest, objects } = app.held;
  const amount = count(objects.length, "object");
  return {
    title: `Delete ${amount} of ${app.name}?`,
    confirm: `Delete ${amount}`,
    dangerous: true,
    problem,
    body: [
      h(
        "p",
        "Exactly what is listed goes from the cluster. Putting it back in Git later does not bring back its data.",
      ),
      h(
        "ul.doomed",
        { tabindex: 0, "aria-label": "Objects to delete" },
        objects.map((object) =>
          h(
            "li",
            h("strong", objectName(object)),
            " ",
            h("span.muted", dotted(object.namespace && `in ${object.namespace}`, object.group)),
            object.takes && h("p.mark.bad", icon("warning"), `Takes along ${object.takes}.`),
          ),
        ),
      ),
    ],
    async submit() {
      try {
        const { approved } = await act(`${pathOf(app)}/approve`, { digest });
        toast(`Approved ${count(approved.length, "deletion")}.`);
        return null;
      } catch (error) {
        if (error.status !== 409) throw error;
        return afterChange(app, error);
      }
    },
  };
}

async function afterChange(app, refusal) {
  const feed = overviewOf(app);
  await feed.refresh();
  if (feed.error || feed.data.held?.digest === app.held.digest) throw refusal;
  if (feed.data.held)
    return approval(
      feed.data,
      "The list changed while you were reading, so nothing was approved. This is the new one.",
    );
  toast("Nothing was approved: no deletion is held any more.", { bad: true });
  return null;
}
