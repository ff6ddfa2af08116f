// The session, and requests to the API under it.

import { save } from "./dom.js";
import { parse } from "./json.js";

// Storage, unlike a cookie, belongs to one port. The value is useless without the cookie, which no script can read.
export const CSRF = "skillcell.csrf";
export const SYSTEM = "_system";

/** The role and name of who is signed in, and the tenant that the page is about. */
export const me = {};

export class Refusal extends Error {
  constructor(error) {
    super(error.message);
    Object.assign(this, error);
  }
}

async function send(method, path, { body, headers, signal } = {}) {
  const usual = { "Skillcell-CSRF": localStorage.getItem(CSRF) ?? "", "Content-Type": "application/json" };
  try {
    return await fetch(`/console/${path}`, {
      method,
      headers: { ...usual, ...headers },
      body: JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Refusal({ message: "The dispatcher does not answer.", hint: "Check the connection, and try again." });
  }
}

async function refusal(answer) {
  const body = await answer.json().catch(() => null);
  return new Refusal(body?.error ?? { message: `The server answered with status ${answer.status}.` });
}

async function session(method, headers) {
  const answer = await send(method, "session", { headers });
  if (!answer.ok) throw await refusal(answer);
  return answer.json();
}

export const isOver = (error) => error.code === "unauthenticated" || error.rule === "csrf";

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
    if (!isOver(error)) throw error;
  });
  localStorage.removeItem(CSRF);
}

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** With `envelope`, a refused call is an answer like any other. */
async function request(method, path, { params, envelope, ...options } = {}) {
  const tenant = path.startsWith("admin/") ? me.tenant : null;
  const answer = await send(method, `api/v1/${path}${query({ tenant, ...params })}`, options);
  if (answer.ok) return answer;
  const error = await refusal(answer.clone());
  if (isOver(error)) dispatchEvent(new CustomEvent("sessionover", { detail: error }));
  else if (
    envelope &&
    (
      await answer
        .clone()
        .json()
        .catch(() => null)
    )?.call_id
  )
    return answer;
  throw error;
}

export const get = async (path, options) => parse(await (await request("GET", path, options)).text());

export const post = async (path, body, options) =>
  parse(await (await request("POST", path, { body, ...options })).text());

export async function lines(path, options) {
  const text = await (await request("GET", path, options)).text();
  return text.split("\n").filter(Boolean).map(parse);
}

/** A plain link could not carry the CSRF header. */
export async function download(name, path, options) {
  save(name, await (await request("GET", path, options)).blob());
}

/** An operator's links name the tenant, so that they can be kept and passed on. */
export function address(page, params = {}) {
  return `#/${page}${query({ tenant: me.role === "operator" ? me.tenant : null, ...params })}`;
}
