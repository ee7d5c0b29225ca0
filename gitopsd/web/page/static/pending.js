// What a sync would do, or resuming. It costs dry-runs, so an App that is in sync is planned only on demand.

import { address, pathOf } from "./api.js";
import { h } from "./dom.js";
import { snapshot } from "./feeds.js";
import { refresher, section, unavailable } from "./parts.js";
import { planView } from "./plan.js";
import { parameter, refine } from "./route.js";

const SETTLED = ["ready", "progressing", "pending"];

export const isResumable = (app) => app.suspension?.by === "operator" || Boolean(app.pin);

/** Returns the section, and as `syncPlan` the plan that it shows if that is a sync's. */
export function pendingChanges(app, version) {
  const title = "Pending changes";
  if (SETTLED.includes(app.state) && !parameter("diff")) {
    const view = section(
      "pending",
      title,
      h("div.refresher", h("button.small", { onclick: () => refine({ diff: "1" }) }, "Compare with Git")),
      h(
        "p.padded.muted",
        app.state === "ready" && "The last pass left nothing to do. ",
        "Comparing asks the cluster afresh, and writes nothing.",
      ),
    );
    return { view, syncPlan: null };
  }
  const resume = isResumable(app);
  const feed = snapshot(address(`${pathOf(app)}/plan`, { resume }), version);
  const plan = feed.error ? null : feed.data?.apps[0];
  const view = section(
    "pending",
    [title, resume && [" ", h("span.muted", "on resuming")]],
    refresher(feed),
    plan ? planView(app, plan, "pending") : unavailable(feed, "the plan"),
  );
  return { view, syncPlan: resume ? null : plan };
}
