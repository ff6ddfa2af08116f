// The session, and requests to the API under it.

import { save } from "./dom.js";
import { parse } from "./json.js";

// The key under which localStorage keeps the session's CSRF value. Unlike a cookie, localStorage is not shared with
// other ports of the host. The value is useless without the cookie, which no script can read.
export const CSRF = "skillcell.csrf";
export const SYSTEM = "_system";
// The largest page that the API gives.
const PAGE_ITEMS = 200;

/** The role and name of who is signed in, and the tenant that the page is about. */
export const me = {};

/** An error from the API, with its `code`, `hint`, `rule` and `issues`. */
export class Refusal extends Error {
  constructor(error) {
    super(error.message);
    Object.assign(this, error);
  }
}

async function send(method, path, { body, headers, signal } = {}) {
  const defaults = { "Skillcell-CSRF": localStorage.getItem(CSRF) ?? "", "Content-Type": "application/json" };
  try {
    return await fetch(`/console/${path}`, {
      method,
      headers: { ...defaults, ...headers },
      body: JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Refusal({ message: "The dispatcher does not answer.", hint: "Check the connection, and try again." });
  }
}

/** A proxy's error page is not JSON, and gives null. */
const bodyOf = (answer) => answer.json().catch(() => null);

function refusal(status, body) {
  return new Refusal(body?.error ?? { message: `The server answered with status ${status}.` });
}

async function session(method, headers) {
  const answer = await send(method, "session", { headers });
  if (!answer.ok) throw refusal(answer.status, await bodyOf(answer));
  return answer.json();
}

export const endsSession = (error) => error.code === "unauthenticated" || error.rule === "csrf";

export async function signIn(token) {
  if (!/^[!-~]+$/.test(token))
    throw new Refusal({ message: "That is not a token.", hint: "A token starts with skc_." });
  localStorage.setItem(CSRF, (await session("POST", { Authorization: `Bearer ${token}` })).csrf);
}

export async function resume() {
  Object.assign(me, await session("GET"));
}

export async function signOut() {
  await session("DELETE").catch((error) => {
    if (!endsSession(error)) throw error;
  });
  localStorage.removeItem(CSRF);
}

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** With `envelope`, a refused call does not throw: its envelope is returned like that of any other call. */
async function request(method, path, { params, envelope, ...options } = {}) {
  const tenant = path.startsWith("admin/") ? me.tenant : null;
  const answer = await send(method, `api/v1/${path}${query({ tenant, ...params })}`, options);
  if (answer.ok) return answer;
  const body = await bodyOf(answer.clone());
  const error = refusal(answer.status, body);
  if (endsSession(error)) dispatchEvent(new CustomEvent("sessionover", { detail: error }));
  else if (envelope && body?.call_id) return answer;
  throw error;
}

export const get = async (path, options) => parse(await (await request("GET", path, options)).text());

/** Reads a list page by page, and joins the pages into one response. */
export async function getAll(path, { params, ...options } = {}) {
  const whole = {};
  let cursor;
  do {
    const { next_cursor, ...page } = await get(path, { ...options, params: { ...params, limit: PAGE_ITEMS, cursor } });
    for (const [name, items] of Object.entries(page)) {
      if (Array.isArray(items)) (whole[name] ??= []).push(...items);
      else Object.assign((whole[name] ??= {}), items);
    }
    cursor = next_cursor;
  } while (cursor);
  return whole;
}

export const post = async (path, body, options) =>
  parse(await (await request("POST", path, { body, ...options })).text());

/** Reads a response in JSON Lines. */
export async function lines(path, options) {
  const text = await (await request("GET", path, options)).text();
  return text.split("\n").filter(Boolean).map(parse);
}

/** Saves a response as a file. A plain link would not do, because it cannot send the CSRF header. */
export async function download(name, path, options) {
  save(name, await (await request("GET", path, options)).blob());
}

/** The address of a page. For an operator it names the tenant, so that it can be bookmarked and shared. */
export function address(page, params = {}) {
  return `#/${page}${query({ tenant: me.role === "operator" ? me.tenant : null, ...params })}`;
}
