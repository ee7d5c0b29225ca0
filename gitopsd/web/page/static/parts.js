// Pieces that several views share.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { parameter, refine } from "./route.js";
import { redraw } from "./screen.js";
import { calendar, number, relative, sentence, shortHash } from "./text.js";

const revealed = new Map();

export const when = (time) =>
  time && h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));
export const hash = (full) => h("code.hash", { title: full }, shortHash(full));
export const objectName = (object) => `${object.kind}/${object.name}`;

/** A field's path, which breaks across lines between its steps. */
export const fieldPath = (path) =>
  h(
    "code",
    path.split(/(?=[.[])/).map((step) => [h("wbr"), step]),
  );

export const dotted = (...items) => items.filter(Boolean).flatMap((item, index) => (index ? [" · ", item] : [item]));

/** The daemon's own prose, in which commands stand in backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code.command", part) : part));

export const commitLine = (commit) => [
  hash(commit.hash),
  " ",
  h("span.subject", { title: commit.subject }, commit.subject),
];
export const byline = (commit) => dotted(commit.author && h("span", commit.author), when(commit.time));

/** The daemon's message, in which the end of a suspension or of a freeze reads as in the viewer's calendar. */
export const dated = (message) =>
  sentence(message)
    .split(/(?<=(?:suspended|frozen) until )(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)/)
    .map((part, index) => (index % 2 ? h("time", { datetime: part, title: part }, calendar(part)) : part));

/** One failure is reported for the App, its object, its plan and its revision, and is worth reading once. */
export const told = (app, message) => (app.error.includes(message) ? "See the error above." : sentence(message));

export function section(name, title, aside, ...content) {
  return h(
    "section.card",
    { key: name, "aria-labelledby": `${name}-title` },
    h("header", h("h2", { id: `${name}-title` }, title), aside),
    content,
  );
}

export function notice({ key, tone, icon: shape }, title, ...content) {
  return h("section.notice", { key, class: tone }, icon(shape), h("div.stack", h("h2", title), content));
}

export const remarks = (notes) =>
  notes.length > 0 &&
  h(
    "aside.notice.plain",
    { "aria-label": "Notes" },
    icon("warning"),
    h(
      "div.stack",
      notes.map((note) => h("p", sentence(note))),
    ),
  );

export const empty = (title, ...advice) => h("div.empty", h("p.lead", title), advice.length > 0 && h("p", advice));

/** What to show in place of a feed that has no data. */
export function unavailable(feed, what) {
  if (!feed.error) return h("p.loading", { role: "status" }, `Loading ${what}…`);
  return h(
    "div.empty",
    { role: "alert" },
    h("p.lead", `Cannot load ${what}`),
    h("p.verbatim", sentence(feed.error.message)),
    feed.polled || feed.error.passing
      ? h("p", "This page keeps trying.")
      : h("button", { onclick: () => feed.refresh() }, "Try again"),
  );
}

export function refresher(feed) {
  return h(
    "div.refresher",
    h("span.muted", feed.readAt > 0 && ["Read ", when(new Date(feed.readAt).toISOString())]),
    h(
      "button.small",
      { onclick: () => feed.loading || feed.refresh(), "aria-disabled": feed.loading },
      icon("sync"),
      "Refresh",
    ),
  );
}

export function searchBox(label) {
  const field = {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value: parameter("q"),
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    oninput: (event) => refine({ q: event.target.value }),
  };
  return h("div.search", { role: "search" }, icon("search"), h("input", field));
}

export const table = (style, headings, rows) =>
  h(
    `table.${style}`,
    h(
      "thead",
      h(
        "tr",
        headings.map((heading) => h("th", { scope: "col" }, heading)),
      ),
    ),
    h("tbody", rows),
  );

/** The start of a long list, and a button for more while there is more. */
export function paged(name, items, size) {
  const shown = items.slice(0, revealed.get(name) ?? size);
  const reveal = () => {
    revealed.set(name, shown.length * 4);
    redraw();
  };
  const more =
    shown.length < items.length &&
    h(
      "div.more",
      h("span.muted", `${number(shown.length)} of ${number(items.length)}`),
      h("button.small", { type: "button", onclick: reveal }, "Show more"),
    );
  return [shown, more];
}

export function breadcrumbs(...steps) {
  return h(
    "nav.breadcrumbs",
    { "aria-label": "Breadcrumbs" },
    h(
      "ol",
      steps.map(([label, href]) =>
        h("li", href ? h("a", { href }, label) : h("span", { "aria-current": "page" }, label)),
      ),
    ),
  );
}

export const heading = (...content) => h("h1", { tabindex: -1 }, content);
