// The word, shape and tone of every state that the API reports.

import { h } from "./dom.js";
import { icon } from "./icons.js";

const looks = (table) =>
  Object.fromEntries(Object.entries(table).map(([name, [label, icon, tone]]) => [name, { label, icon, tone }]));

export const STATES = looks({
  failed: ["Failed", "cross", "bad"],
  held: ["Awaiting approval", "trash", "warn"],
  unhealthy: ["Unhealthy", "warning", "bad"],
  drifted: ["Drifted", "drift", "warn"],
  blocked: ["Blocked", "skip", "calm"],
  pinned: ["Rolled back", "pin", "calm"],
  suspended: ["Suspended", "pause", "calm"],
  progressing: ["Progressing", "clock", "info"],
  pending: ["Pending", "clock", "plain"],
  ready: ["Ready", "check", "good"],
  missing: ["Not configured", "question", "bad"],
  elsewhere: ["On another shard", "share", "plain"],
});

export const HEALTHS = looks({
  Failed: ["Failed", "cross", "bad"],
  NotFound: ["Not found", "question", "warn"],
  InProgress: ["In progress", "clock", "info"],
  Terminating: ["Terminating", "trash", "warn"],
  Unknown: ["Unknown", "question", "plain"],
  Current: ["Healthy", "check", "good"],
});

export const RESULTS = looks({
  Progressing: ["Progressing", "clock", "info"],
  Applied: ["Applied", "commit", "plain"],
  Healthy: ["Healthy", "check", "good"],
  Failed: ["Failed", "cross", "bad"],
});

/** What the policy does with a field. `stripped` is the page's own, for a field that has already gone. */
export const VERDICTS = looks({
  strip: ["To be stripped", "scissors", "bad"],
  restore: ["To be restored", "back", "warn"],
  missing: ["To be added", "back", "warn"],
  stripped: ["Stripped", "scissors", "bad"],
  report: ["Reported", "eye", "warn"],
  keep: ["Kept", "shield", "good"],
  share: ["Shared", "share", "good"],
  ignore: ["Ignored", "skip", "calm"],
  git: ["From Git", "commit", "info"],
  default: ["Default", "dash", "plain"],
  unjudged: ["Not judged", "question", "plain"],
});

export const lookOf = (table, name) => table[name] ?? { label: name, icon: "question", tone: "plain" };

export function mark(table, name, style = "mark") {
  const look = lookOf(table, name);
  return h(`span.${style}`, { class: look.tone }, icon(look.icon), look.label);
}

export const badge = (state) => mark(STATES, state, "badge");
