// Asks the dispatcher to verify the tenant's log.

import { me, post } from "./api.js";
import { fill, h, save } from "./dom.js";
import { action, button, code, facts, field, plural } from "./widgets.js";

export function verification(signal) {
  const kept = h("textarea.mono", { rows: 5, spellcheck: "false" });
  const output = h("div.stack", { role: "status" });
  const onsubmit = action(output, async () => {
    // A signed note ends in a newline, which pasting often loses.
    const checkpoint = kept.value.trim() ? `${kept.value.trim()}\n` : null;
    fill(output, h("p.muted", "Verifying…"));
    const found = await post("admin/audit/verify", { checkpoint }, { signal });
    const checked = `${plural(found.entries, "entry", "entries")} and ${plural(found.checkpoints, "signed checkpoint")}`;
    fill(
      output,
      h("p.note.good", `The log verifies: ${checked}.`, checkpoint && " It extends the checkpoint that you kept."),
      facts({
        "Public key": code(found.key),
        "Newest checkpoint": found.checkpoint && h("pre", found.checkpoint.trimEnd()),
      }),
      found.checkpoint &&
        h(
          "p",
          button("Keep this checkpoint", () => save(`${me.tenant}-checkpoint.txt`, found.checkpoint)),
        ),
    );
  });
  const caveat = h(
    "p.muted",
    "Here the server checks its own log. ",
    code("skillcell audit verify"),
    " is the check that does not trust the server.",
  );
  return h(
    "form.card",
    { onsubmit, "aria-label": "Verification" },
    h("div.row", h("button", "Verify the log"), caveat),
    h(
      "details",
      h("summary", "Against a checkpoint that you kept"),
      field("Kept checkpoint", kept, "Only this exposes a log that was cut short, or rewritten with its key."),
    ),
    output,
  );
}
