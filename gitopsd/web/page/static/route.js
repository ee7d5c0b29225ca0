// What is shown lives in the query string, so every view can be linked to and no proxy needs a rule for it.

import { redraw } from "./screen.js";

let query = new URLSearchParams(location.search);

export const parameter = (name) => query.get(name) ?? "";

export function link(parameters) {
  const search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return search ? `?${search.replaceAll("%2F", "/")}` : "./";
}

export const appKey = (app) => `${app.namespace}/${app.name}`;
export const appLink = (app) => link({ app: appKey(app) });

export const groupOf = ({ group, apiVersion }) => group ?? (apiVersion?.includes("/") ? apiVersion.split("/")[0] : "");

export function objectLink(app, object) {
  const group = groupOf(object);
  return link({ app: appKey(app), kind: object.kind, object: object.name, namespace: object.namespace, group });
}

/** Changes a search or a filter, without adding to the browser's history. */
export function refine(changes) {
  history.replaceState(null, "", link({ ...Object.fromEntries(query), ...changes }));
  query = new URLSearchParams(location.search);
  redraw();
}

/** Follows the page's own links in place. `arrive(forwards)` runs once the address has changed. */
export function followLinks(arrive) {
  const moved = (forwards) => {
    query = new URLSearchParams(location.search);
    arrive(forwards);
  };
  addEventListener("popstate", () => moved(false));
  document.addEventListener("click", (event) => {
    const target = event.target.closest("a[href]")?.getAttribute("href");
    const plain = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (!plain || !(target === "./" || target?.startsWith("?"))) return;
    event.preventDefault();
    history.pushState(null, "", target);
    moved(true);
  });
}
