// An App's revisions as a timeline.

import { actionButton, rollBack } from "./actions.js";
import { address, pathOf } from "./api.js";
import { h } from "./dom.js";
import { polled } from "./feeds.js";
import { icon } from "./icons.js";
import { dotted, empty, hash, section, told, unavailable, when } from "./parts.js";
import { mayAct } from "./session.js";
import { lookOf, RESULTS } from "./states.js";
import { count, number } from "./text.js";

const CAUSES = {
  renewal: "Generated values renewed",
  rotate: "Generated values rotated",
  spec: "Spec changed",
  chart: "New chart",
  inputs: "Inputs changed",
  rollback: "Rollback",
  autoRollback: "Automatic rollback",
  remediation: "Remediation of a failure",
  retry: "Another try",
  removal: "App removed",
};

export function timeline(app) {
  const feed = polled(address(`${pathOf(app)}/history`));
  const { history, pinnedTo } = feed.data ?? {};
  return section(
    "history",
    "History",
    null,
    !history
      ? unavailable(feed, "the history")
      : history.length === 0
        ? empty("No revisions yet", "Each commit that changes this App adds one.")
        : h(
            "ol.timeline",
            history.map((entry) => revision(app, entry, entry.id === history[0].id, entry.id === pinnedTo)),
          ),
  );
}

function revision(app, entry, isLatest, isPinned) {
  const look = lookOf(RESULTS, entry.result);
  const cause = CAUSES[entry.trigger];
  const button = { style: "small", spoken: `Roll back to revision ${entry.id}` };
  return h(
    "li",
    { key: `${entry.id} ${entry.time} ${entry.trigger}` },
    h("span.point", { class: look.tone }, icon(look.icon)),
    h(
      "div.entry",
      h("p.what", entry.subject || `Chart ${entry.chart}`),
      h(
        "p.by.muted",
        dotted(entry.revision && hash(entry.revision), entry.author && h("span", entry.author), when(entry.time)),
      ),
      h(
        "p.how.muted",
        dotted(
          `Revision ${entry.id}`,
          h("span.mark", { class: look.tone }, look.label),
          entry.subject && entry.chart && `chart ${entry.chart}`,
        ),
        cause && [" ", h("span.tag", cause)],
        isPinned && [" ", h("span.tag", "Pinned")],
      ),
      entry.message && h("p.message", told(app, entry.message)),
      entry.changed > 0 && writes(entry),
      mayAct() && !isLatest && !isPinned && actionButton("Roll back", "back", () => rollBack(app, entry), button),
    ),
  );
}

function writes({ changed, changes }) {
  return h(
    "details",
    h("summary", count(changed, "write")),
    h(
      "ul",
      changes.map((change) => h("li", change)),
      changed > changes.length && h("li", `and ${number(changed - changes.length)} more`),
    ),
  );
}
