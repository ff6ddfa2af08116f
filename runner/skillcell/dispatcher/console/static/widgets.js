// The pieces that pages share.

import { address } from "./api.js";
import { fill, h, newId } from "./dom.js";

const TONES = {
  good: ["success", "production", "approved", "allowed", "current"],
  wait: ["queued", "running", "awaiting_approval", "staged", "sandbox", "deprecated", "canary", "dry run"],
  quiet: ["rolled_back", "disabled", "cancelled", "skipped"],
};

/** A status or a stage in its colour. A word that TONES does not list is taken to be an error's code. */
export function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "bad";
  return word && h(`span.badge.${tone}`, word);
}

export const code = (text) => text && h("code", [text]);
export const codes = (texts) => (texts?.length ? h("span.codes", texts.map(code)) : null);
export const quiet = (...text) => h("span.muted", text);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const link = (text, page, params) => h("a", { href: address(page, params) }, text);
export const label = ({ skill, version }) => skill && (version ? `${skill}@${version}` : skill);

/** In UTC, as the log has it. */
export function time(iso, zone = " UTC") {
  return iso && h("time", { datetime: iso }, new Date(iso).toISOString().slice(0, 19).replace("T", " "), zone);
}

export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const empty = (title, ...advice) => h("div.empty", h("p.title", title), h("p", advice));

export function problem(error) {
  const issue = (one) => h("li", code(one.path || "top level"), `: expected ${one.expected}, received ${one.received}`);
  return h(
    "div.problem",
    { role: "alert" },
    h("p.title", error.message),
    error.issues?.length > 0 && h("ul", error.issues.map(issue)),
    error.hint && h("p", error.hint),
  );
}

/** Names and their values. A name with no value is left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value != null && value !== false && value !== "");
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", [value])]),
  );
}

/** `columns` maps each heading to what a row shows under it. */
export function table(name, columns, rows) {
  const cells = (row) => Object.values(columns).map((cell) => h("td", [cell(row)]));
  const head = h(
    "thead",
    h(
      "tr",
      Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h(
    "div.scroll",
    h(
      "table",
      { "aria-label": name },
      head,
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

export function field(name, control, help) {
  control.id = newId();
  const note = help && h("p.help", { id: newId() }, help);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", h("label", { for: control.id }, name), control, note);
}

export const tick = (name, control) => h("label.tick", control, name);

/** Each option is a text, or a value and its text. */
export function select(options, chosen, attributes = {}) {
  const pairs = options.map((one) => (Array.isArray(one) ? one : [one, one]));
  return h(
    "select",
    attributes,
    pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/**
 * Makes an event handler that shows its failure in `output`, and ignores events while it is running.
 * It does not disable the control meanwhile, because that would lose the keyboard's focus.
 */
export function action(output, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    const control = event?.currentTarget;
    busy = true;
    control?.setAttribute("aria-busy", "true");
    fill(output);
    try {
      await work(event);
    } catch (error) {
      if (error.name !== "AbortError") fill(output, problem(error));
    } finally {
      busy = false;
      control?.removeAttribute("aria-busy");
    }
  };
}

export const button = (text, onclick, kind = "") => h(`button${kind}`, { type: "button", onclick }, text);

/** Repeats `work` until the page is left. It pauses while the tab is hidden. */
export function every(seconds, signal, work) {
  const timer = setInterval(() => {
    if (!document.hidden) work();
  }, seconds * 1000);
  if (signal.aborted) clearInterval(timer);
  signal.addEventListener("abort", () => clearInterval(timer));
}
