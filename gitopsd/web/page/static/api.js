// Calls the daemon. The token goes in a header, never in a cookie, so no other site's request can carry it.

// Installations behind one proxy share an origin, and must not be sent each other's token.
const TOKEN = `gitopsd token for ${location.pathname}`;
const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;
let refusalListener;

export class ApiError extends Error {
  /** `plan` is the new one, if the daemon refused an action because its plan had changed. */
  constructor(status, reason, message, plan = null) {
    super(message);
    Object.assign(this, { status, reason, plan });
  }

  /** The daemon did not answer, or cannot yet. A proxy's timeout does not count, as a retry would redo the work. */
  get passing() {
    return this.status === 503 || (this.reason === "NoAnswer" && this.status !== 504);
  }
}

export const storedToken = () => sessionStorage.getItem(TOKEN);
export const storeToken = (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN));
export const whenRefused = (listener) => (refusalListener = listener);

export const pathOf = (app) => `apps/${encodeURIComponent(app.namespace)}/${encodeURIComponent(app.name)}`;

/** The API refuses empty parameters, so they are left out. An array repeats its parameter. */
export function address(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return `api/v1/${path}${query && `?${query}`}`;
}

/** The reply's text and ETag; the text is null if `etag` still holds. Throws ApiError. */
export async function request(method, url, { etag, signal, token = storedToken() } = {}) {
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(etag && { "If-None-Match": etag }) };
  let reply, text;
  try {
    reply = await fetch(url, { method, headers, signal, cache: "no-store", redirect: "error" });
    text = await reply.text();
  } catch {
    throw new ApiError(0, "NoAnswer", "The daemon does not answer.");
  }
  if (reply.status === 304) return { text: null, etag };
  const isJson = reply.headers.get("Content-Type")?.startsWith("application/json");
  if (reply.ok && isJson) return { text, etag: reply.headers.get("ETag") };
  const problem = isJson ? problemIn(text) : null;
  if (!problem)
    throw new ApiError(reply.status, "NoAnswer", `Something other than the daemon answered ${reply.status}.`);
  if (reply.status === 401 && token === storedToken()) refusalListener();
  const plan = problem.reason === "PlanChanged" ? problem.apps[0] : null;
  throw new ApiError(reply.status, problem.reason, problem.message, plan);
}

function problemIn(text) {
  try {
    const body = parse(text);
    return typeof body.reason === "string" && typeof body.message === "string" ? body : null;
  } catch {
    return null;
  }
}

/** Keeps every digit of an integer that a JavaScript number would round. */
export function parse(text) {
  if (!JSON.rawJSON || !LONG_INTEGER.test(text)) return JSON.parse(text);
  const rounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (rounded(value) ? JSON.rawJSON(source) : value));
}

export const get = async (path, parameters) => parse((await request("GET", address(path, parameters))).text);
export const post = async (path, parameters) => parse((await request("POST", address(path, parameters))).text);
