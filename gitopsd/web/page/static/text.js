// Wording, and the rule that no character may hide or rearrange its neighbours.

const ORDINARY = /^[ -~·…]*$/;
const HIDDEN = /[[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]--[\t\n]]/gv;
const JOINER = /[\u200c\u200d\ufe0e\ufe0f]/;
const JOINABLE = /[[\p{L}\p{M}\p{Emoji}]--[\p{ASCII}\p{Script=Latin}]]$/v;
const OPENER = /^(?:an?|the|this|there|its?|no|not|cannot|only|would|waiting|requests|deleting|deletion|going|about|pinned|rolled|new) /;

/** Splits text into plain strings and a `{code}` for each invisible character. Emoji and Persian keep their joiners. */
export function pieces(text) {
  if (ORDINARY.test(text)) return [text];
  const found = [];
  let start = 0;
  for (const { 0: character, index } of text.matchAll(HIDDEN)) {
    if (JOINER.test(character) && JOINABLE.test(text.slice(Math.max(0, index - 2), index))) continue;
    const code = `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
    found.push(text.slice(start, index), { code });
    start = index + character.length;
  }
  return [...found, text.slice(start)];
}

/** Spells out invisible characters as text, for where no element can go: a title or a label. */
export const visible = (text) =>
  pieces(text)
    .map((piece) => (piece.code ? `<${piece.code}>` : piece))
    .join("");

export const number = (amount) => String(amount).replace(/\B(?=(\d{3})+$)/g, ",");
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const shortHash = (hash) => hash.slice(0, 7);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The daemon's messages start in lower case, often with a name or a path, which must stay as it is. */
export const sentence = (text) => (OPENER.test(text) ? capital(text) : text);

export const compare = (one, other) => (one < other ? -1 : one > other ? 1 : 0);
export const searchTerms = (query) => query.toLowerCase().split(/\s+/).filter(Boolean);

/** `ValidationFailed` reads "Validation failed". */
export const spaced = (reason) => reason.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

const UNITS = [
  [365 * 86400, "year"],
  [30 * 86400, "month"],
  [86400, "day"],
  [3600, "hour"],
  [60, "minute"],
];

export function span(seconds, round = Math.floor) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [1, "second"];
  return count(round(seconds / size), unit);
}

export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  if (Math.abs(seconds) < 60) return "just now";
  return seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds, Math.round)}`;
}

export function calendar(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const clock = { hour: "numeric", minute: "2-digit", timeZoneName: "short" };
  return date.toLocaleString([], { year, month: "short", day: "numeric", ...clock });
}
