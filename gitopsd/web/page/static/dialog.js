// One modal form at a time. Its content is fixed when it opens, so that what is confirmed is what was read.

import { h } from "./dom.js";
import { redraw } from "./screen.js";
import { sentence } from "./text.js";
import { toast } from "./toast.js";

let current = null;
let openings = 0;

/**
 * `body()` describes the content. `submit(values)` may throw, to show why not, or return a dialog to show in this one's
 * place. A dialog that opens `late` focuses Cancel, so that a key meant for something else does not confirm it.
 */
export function openDialog(dialog, key = ++openings) {
  current = { ...dialog, key, busy: false };
  redraw();
}

export const isDialogOpen = () => document.querySelector("dialog[open]") !== null;
export const closeDialog = () => document.querySelector("dialog")?.close();

async function submitted(event) {
  event.preventDefault();
  const dialog = current;
  if (dialog.busy) return;
  dialog.busy = true;
  redraw();
  try {
    const next = await dialog.submit(Object.fromEntries(new FormData(event.target)));
    if (current === dialog) next ? replaceWith(next) : closeDialog();
    else if (next) toast(next.problem, { bad: true });
  } catch (error) {
    if (current === dialog) dialog.problem = sentence(error.message);
    else if (error.status !== 401) toast(sentence(error.message), { bad: true });
  }
  dialog.busy = false;
  redraw();
}

function replaceWith(next) {
  openDialog(next, current.key);
  // A key that is still held down must not confirm what has not been read.
  document.querySelector("dialog .cancel").focus();
}

/** The second half of a double click must not confirm what has not been read. */
function ignoreRepeat(event) {
  if (event.detail > 1) event.preventDefault();
}

/** The `close` event comes late, when the next dialog may already be open. */
function closed(key) {
  if (current?.key === key) current = null;
  redraw();
}

export function dialogView() {
  if (!current) return null;
  const { key, title, body, confirm, dangerous, wide, late, problem, busy } = current;
  return h(
    "dialog",
    {
      key,
      class: wide && "broad",
      "aria-labelledby": "dialog-title",
      mounted: (dialog) => dialog.showModal(),
      onclose: () => closed(key),
    },
    h(
      "form",
      { onsubmit: submitted },
      h("h2", { id: "dialog-title" }, title),
      problem && h("p.problem", { role: "alert" }, problem),
      h("div.stack", body()),
      h(
        "div.buttons",
        h("button.cancel", { type: "button", onclick: closeDialog, autofocus: Boolean(dangerous || late) }, "Cancel"),
        h(
          "button",
          { key: "confirm", class: dangerous ? "danger" : "primary", "aria-disabled": busy, onclick: ignoreRepeat },
          confirm,
        ),
      ),
    ),
  );
}
