// Parses and shows JSON without rounding its numbers or reordering its text.

import { h, save } from "./dom.js";

// Drawing more than this would let one large call freeze the page.
const SHOWN_CHARS = 100_000;
const RTL_LETTER = String.raw`(?!\p{N})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const RTL_WORDS = new RegExp(`(${RTL_LETTER}(?: ?${RTL_LETTER})*)`, "u");

/** Keeps the digits of a number too large for JavaScript, such as an account's, which would otherwise be rounded. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context?.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** Parses what a person typed. A blank field gives undefined. */
export function parseInput(text, what) {
  try {
    return text.trim() ? parse(text) : undefined;
  } catch {
    // The parser's own message quotes the text, which may be sensitive.
    throw new Error(`${what} is not valid JSON.`);
  }
}

export const pretty = (value) => JSON.stringify(value, null, 2);

function tooLong(text, name) {
  if (text.length <= SHOWN_CHARS) return null;
  const keep = h("button", { type: "button", onclick: () => save(name, text) }, "Download it");
  return h("p.note.wait.row", `This is too long to show: ${text.length.toLocaleString("en")} characters.`, keep);
}

/** Isolates right-to-left words. One such letter could otherwise reverse the groups of an account number after it. */
const inOrder = (text) => text.split(RTL_WORDS).map((part, at) => (at % 2 ? h("bdi", part) : part));

export const block = (text) => tooLong(text, "text.txt") ?? h("pre", inOrder(text));

/** Strings have a colour of their own, so that a long one cannot pass for more names and values. */
export function json(value) {
  // Indenting a deep value can make it a hundred times longer.
  const compact = JSON.stringify(value ?? null);
  const text = compact.length > SHOWN_CHARS ? compact : pretty(value ?? null);
  // The split below puts the quoted strings at the odd places.
  function draw(part, at, parts) {
    if (at % 2 === 0) return part;
    const isKey = parts[at + 1].startsWith(":");
    return h(isKey ? "span" : "span.string", inOrder(part));
  }
  return tooLong(text, "value.json") ?? h("pre.json", text.split(/("[^"\\]*(?:\\.[^"\\]*)*")/).map(draw));
}
