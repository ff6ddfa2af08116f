// What a call ended in.

import { h } from "./dom.js";
import { block, json } from "./json.js";
import { code, facts, plural, problem, quiet } from "./widgets.js";

const items = (texts) =>
  texts?.length > 0 &&
  h(
    "ul",
    texts.map((text) => h("li", text)),
  );

export function fileList(files, name = (file) => code(file.path)) {
  const about = ({ size, sha256 }) => quiet(size != null && `${plural(size, "byte")}, `, `SHA-256 ${sha256}`);
  const item = (file) => h("li", name(file), " ", about(file));
  return files?.length > 0 && h("ul", files.map(item));
}

export function result(envelope, fileName) {
  return [
    envelope.error ? problem(envelope.error) : h("p.text", envelope.result_summary),
    envelope.data != null && (typeof envelope.data === "string" ? block(envelope.data) : json(envelope.data)),
    facts({
      Warnings: items(envelope.warnings),
      "Next steps": items(envelope.next_steps),
      Files: fileList(envelope.files, fileName),
    }),
  ];
}
