// Shows a call's envelope: its error or summary, its data, its warnings and its files.

import { h } from "./dom.js";
import { block, json } from "./json.js";
import { code, facts, plural, problem, quiet } from "./widgets.js";

function bullets(texts) {
  if (!texts?.length) return null;
  const items = texts.map((text) => h("li", text));
  return h("ul", items);
}

export function fileList(files, name = (file) => code(file.path)) {
  const about = ({ size, sha256 }) => quiet(size != null && `${plural(size, "byte")}, `, `SHA-256 ${sha256}`);
  const item = (file) => h("li", name(file), " ", about(file));
  return files?.length ? h("ul", files.map(item)) : null;
}

export function result(envelope, fileName) {
  return [
    envelope.error ? problem(envelope.error) : h("p.text", envelope.result_summary),
    envelope.data != null && (typeof envelope.data === "string" ? block(envelope.data) : json(envelope.data)),
    facts({
      Warnings: bullets(envelope.warnings),
      "Next steps": bullets(envelope.next_steps),
      Files: fileList(envelope.files, fileName),
    }),
  ];
}
