// JSON that is read and shown exactly.

import { h } from "./dom.js";

/** Keeps the digits of a number too large for JavaScript, such as an account's, which would otherwise be rounded. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context?.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** For what a person typed. Blank is undefined. */
export function typed(text, what) {
  try {
    return text.trim() ? parse(text) : undefined;
  } catch {
    // The parser's own message quotes the text, which may be sensitive.
    throw new Error(`${what} is not valid JSON.`);
  }
}

export const pretty = (value) => JSON.stringify(value, null, 2);

/** Each string has a run of its own, so that it can neither reorder what is beside it nor pass for a name. */
export function json(value) {
  const parts = pretty(value ?? null).split(/("[^"\\]*(?:\\.[^"\\]*)*")/);
  const kind = (at) => (parts[at + 1].startsWith(":") ? "span.name" : "span.string");
  return h("pre.json", parts.map((part, at) => (at % 2 ? h(kind(at), part) : part)));
}
