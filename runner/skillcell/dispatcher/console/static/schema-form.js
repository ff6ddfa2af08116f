// Form controls for a JSON Schema. They check nothing: the dispatcher does, and its refusal names each fault.

import { h } from "./dom.js";
import { parseInput, pretty } from "./json.js";
import { button, count, field, quiet, select } from "./widgets.js";

// How deep a form nests. It needs a limit, because a schema can refer to itself.
const DEPTH = 5;
// The most controls in one form, or in one item that is added to a list. Past that, a group becomes one JSON field.
const CONTROLS = 300;
let drawn = 0;
const JSON_NUMBER = /^\s*-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?\s*$/i;
const FORMATS = { date: "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ" };

/** Follows references, and drops the null of an optional value. */
function plain(given, root, hops = 0) {
  const { $ref, anyOf, ...schema } = given?.constructor === Object ? given : {};
  const options = anyOf?.filter((one) => one.type !== "null");
  const steps = $ref?.split("/").slice(1) ?? [];
  const target = $ref && steps.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
  const inner = target ?? (options?.length === 1 ? options[0] : null);
  const whole = inner && hops < DEPTH ? { ...plain(inner, root, hops + 1), ...schema } : schema;
  const types = [whole.type].flat().filter((type) => type !== "null");
  const writeOnly = whole.writeOnly || options?.some((one) => one.writeOnly);
  return { ...whole, writeOnly, type: types.length === 1 ? types[0] : undefined };
}

function mayHoldSecret(schema, root) {
  const marked = (text) => text.includes('"writeOnly":true');
  const text = JSON.stringify(schema);
  return marked(text) || (text.includes('"$ref"') && marked(JSON.stringify(root)));
}

function help(schema) {
  const bounds = [
    ["minimum", "at least"],
    ["exclusiveMinimum", "above"],
    ["maximum", "at most"],
    ["exclusiveMaximum", "below"],
  ];
  const notes = bounds
    .filter(([key]) => key in schema)
    .map(([key, words]) => `${words} ${Number.isSafeInteger(schema[key]) ? count(schema[key]) : pretty(schema[key])}`);
  if (schema.default != null && !schema.writeOnly) notes.push(`by default ${JSON.stringify(schema.default)}`);
  if (schema.writeOnly) notes.push("sensitive");
  return [schema.description, notes.join(", ")].filter(Boolean).join(" · ");
}

function choice(values, title, schema, required) {
  const texts = values.map((value, at) => [String(at), typeof value === "string" ? value : JSON.stringify(value)]);
  const input = select([["", ""], ...texts], required && values.length === 1 ? "0" : "");
  return { node: field(title, input, help(schema)), read: () => (input.value ? values[input.value] : undefined) };
}

const isNumeric = (schema) => ["number", "integer"].includes(schema.type);

function inputFor(schema) {
  if (schema.writeOnly) return h("input", { type: "password", autocomplete: "off" });
  const example = schema.examples?.[0];
  const sample = typeof example === "string" ? example : JSON.stringify(example);
  const isText = schema.type === "string";
  const placeholder = sample ?? FORMATS[schema.format] ?? (isText || isNumeric(schema) ? null : "JSON");
  const attributes = { placeholder, spellcheck: "false", autocomplete: "off" };
  // A number is typed as text, so that no digit of a long one is lost.
  if (isNumeric(schema) || schema.format || schema.pattern) return h("input", attributes);
  if (isText) return h("textarea.line", { rows: 1, ...attributes });
  return h("textarea.mono", { rows: 3, ...attributes });
}

function entry(name, title, schema) {
  const input = inputFor(schema);
  function read(secrets) {
    if (!input.value || (schema.writeOnly && !secrets)) return undefined;
    // A malformed number is sent as text, so that the dispatcher says what is wrong with it.
    const asText = schema.type === "string" || (isNumeric(schema) && !JSON_NUMBER.test(input.value));
    return asText ? input.value : parseInput(input.value, `The value of ${name}`);
  }
  return { node: field(title, input, help(schema)), read };
}

function members(schema, root, depth, required) {
  drawn += Object.keys(schema.properties ?? {}).length;
  const parts = Object.entries(schema.properties ?? {}).map(([name, inner]) => {
    return [name, control(name, inner, root, depth + 1, schema.required?.includes(name))];
  });
  function read(secrets) {
    const given = parts.map(([name, part]) => [name, part.read(secrets)]).filter(([, value]) => value !== undefined);
    return given.length || required ? Object.fromEntries(given) : undefined;
  }
  return {
    node: h(
      "div.fields",
      parts.map(([, part]) => part.node),
    ),
    read,
  };
}

function list(name, schema, root, depth, required) {
  const items = new Set();
  const rows = h("div.stack");
  let made = 0;
  function add() {
    const item = control(`${name} ${++made}`, schema.items, root, depth + 1, true);
    const remove = button("Remove", () => {
      items.delete(item);
      row.remove();
      more.focus();
    });
    remove.setAttribute("aria-label", `Remove ${name} ${made}`);
    const row = h("div.item", item.node, remove);
    items.add(item);
    rows.append(row);
    return row;
  }
  const more = button(`Add to ${name}`, () => {
    drawn = 0;
    add().querySelector("input, select, textarea, button").focus();
  });
  if (required) add();
  function read(secrets) {
    const values = [...items].map((item) => item.read(secrets)).filter((value) => value !== undefined);
    return values.length || required ? values : undefined;
  }
  return { node: [rows, h("p", more)], read };
}

/** The values to choose from, or null if the schema does not list them. */
function choicesOf(schema) {
  if (schema.enum) return schema.enum;
  if ("const" in schema) return [schema.const];
  return schema.type === "boolean" ? [true, false] : null;
}

/** Controls for the members of an object or the items of an array, or null if the schema does not describe them. */
function groupFor(name, schema, root, depth, required) {
  if (schema.type === "object" && Object.keys(schema.properties ?? {}).length) {
    return members(schema, root, depth, required);
  }
  if (schema.type === "array" && schema.items && !schema.prefixItems) return list(name, schema, root, depth, required);
  return null;
}

/** Returns the control's `node`, and a `read` that gives its value. */
function control(name, given, root, depth, required) {
  const schema = plain(given, root);
  const title = [name, !required && quiet(" optional")];
  const asJson = () => entry(name, title, { ...schema, writeOnly: schema.writeOnly || mayHoldSecret(schema, root) });
  if (schema.writeOnly || depth > DEPTH) return asJson();
  const values = choicesOf(schema);
  if (values) return choice(values, title, schema, required);
  if (drawn + Object.keys(schema.properties ?? {}).length > CONTROLS) return asJson();
  const group = groupFor(name, schema, root, depth, required);
  if (!group) return asJson();
  return {
    node: h("fieldset", h("legend", title), help(schema) && h("p.help", help(schema)), group.node),
    read: group.read,
  };
}

/** `read(secrets)` gives the arguments, with or without the sensitive ones. Null if the schema names no argument. */
export function schemaForm(root) {
  const schema = plain(root, root);
  drawn = 0;
  return Object.keys(schema.properties ?? {}).length ? members(schema, root, 0, true) : null;
}
