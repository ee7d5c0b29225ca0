// The data behind the views. A view asks for what it needs each time it is drawn; the rest is dropped.

import { ApiError, parse, request } from "./api.js";
import { redraw } from "./screen.js";

const POLL_MS = 2000;
const PATIENCE_MS = 15000;
// A large reply is asked for less often, so that an open page keeps the daemon busy a tenth of the time at most.
const REST_FACTOR = 10;
const feeds = new Map();

class Feed {
  data = null;
  error = null;
  /** When the daemon last confirmed `data`. */
  readAt = 0;
  #running = null;
  #again = false;
  #restUntil = 0;
  #last = {};
  #ended = new AbortController();

  constructor(url, options) {
    Object.assign(this, { url }, options);
  }

  get loading() {
    return this.#running !== null;
  }

  get due() {
    return this.wanted && !this.loading && Date.now() >= this.#restUntil && (this.polled || this.error?.passing);
  }

  /** Resolves once a read that began after this call has ended. */
  refresh() {
    this.#again = true;
    this.#running ??= this.#run();
    redraw();
    return this.#running;
  }

  end() {
    this.#again = false;
    this.#ended.abort();
    feeds.delete(this.url);
  }

  async #run() {
    while (this.#again) {
      this.#again = false;
      const started = Date.now();
      await this.#read();
      this.#restUntil = started + Math.min((Date.now() - started) * REST_FACTOR, PATIENCE_MS);
    }
    this.#running = null;
    redraw();
  }

  async #read() {
    const signal = AbortSignal.any([this.#ended.signal, ...(this.polled ? [AbortSignal.timeout(PATIENCE_MS)] : [])]);
    try {
      const reply = await request("GET", this.url, { etag: this.#last.etag, signal });
      if (reply.text !== null && reply.text !== this.#last.text) this.data = parse(reply.text);
      if (reply.text !== null) this.#last = reply;
      this.error = null;
      this.readAt = Date.now();
    } catch (error) {
      this.error = error instanceof ApiError ? error : new ApiError(0, "NoAnswer", "The reply cannot be read.");
    }
  }
}

function use(url, options, version) {
  if (!feeds.has(url)) feeds.set(url, new Feed(url, options));
  const feed = feeds.get(url);
  if (!feed.wanted || feed.version !== version) feed.refresh();
  return Object.assign(feed, { version, wanted: true, used: true });
}

/** Polls what the daemon answers from memory. With `kept`, the data outlasts the view, so going back is instant. */
export const polled = (url, { kept = false } = {}) => use(url, { polled: true, kept });

/** Reads what costs the cluster a request, and reads it again only when `version` changes. */
export const snapshot = (url, version) => use(url, { polled: false }, version);

export function dropUnused() {
  for (const feed of feeds.values()) {
    feed.wanted = feed.used;
    feed.used = false;
    if (!feed.wanted && !feed.kept) feed.end();
  }
}

export const dropAll = () => feeds.forEach((feed) => feed.end());

const watched = () => [...feeds.values()].filter((feed) => feed.wanted && feed.polled);

export const refreshNow = () => Promise.all(watched().map((feed) => feed.refresh()));

/** For when the daemon has said that what is on screen is out of date. */
export const refreshSnapshots = () => feeds.forEach((feed) => feed.wanted && !feed.polled && feed.refresh());

/** The feed on screen that cannot be brought up to date, if any. */
export const stale = () => watched().find((feed) => feed.error && feed.data && feed.error.status !== 404);

export function startPolling() {
  const poll = () => {
    if (document.hidden) return;
    for (const feed of feeds.values()) if (feed.due) feed.refresh();
    redraw();
  };
  setInterval(poll, POLL_MS);
  document.addEventListener("visibilitychange", poll);
}
