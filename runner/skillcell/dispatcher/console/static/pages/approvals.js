// The calls that wait for an approver, each with its buttons to approve and reject.

import { getAll, post } from "../api.js";
import { fill, h } from "../dom.js";
import { fileList } from "../envelope.js";
import { json } from "../json.js";
import { action, button, code, empty, every, facts, field, label, plural, time } from "../widgets.js";

const REFRESH_S = 5;

function heldCall(held, decided) {
  const reason = h("input", { maxlength: 2000, autocomplete: "off" });
  const trouble = h("div");
  const deciding = action(trouble, async ({ target }) => {
    const approve = target === yes;
    await post(`admin/approvals/${held.call_id}`, { approve, reason: reason.value });
    decided(`${approve ? "Approved" : "Rejected"}: ${label(held)} for ${held.agent}.`);
  });
  const yes = button("Approve", deciding, ".primary");
  // The approver must see all that they approve, so nothing is collapsed and the buttons come last.
  return h(
    "section.card",
    { "aria-label": `Call ${held.call_id}` },
    h("h2", `${held.agent} asks to call ${label(held)}`),
    facts({
      "Held by": [code(held.rule), " ", held.reason],
      "Sent by": held.actor,
      Expires: time(held.expires_at),
      Release: code(held.digest),
      Call: code(held.call_id),
      Arguments: json(held.args),
      Context: Object.keys(held.context).length > 0 && json(held.context),
      Files: fileList(held.files),
    }),
    h("div.row.decision", field("Reason, if you have one", reason), yes, button("Reject", deciding)),
    trouble,
  );
}

export default async function page({ signal }) {
  const list = h("div.stack");
  const trouble = h("div");
  const status = h("p.muted", { role: "status" });
  const nothing = empty(
    "No call is waiting.",
    "A call comes here when a condition of the policy asks for approval. This page looks for new ones by itself.",
  );
  // Cards are only appended and never removed, so that a different call cannot slide under a pointer about to click.
  const cards = new Map();
  const open = new Set();

  function updateStatus() {
    const text = `${open.size ? plural(open.size, "call is", "calls are") : "Nothing more is"} waiting.`;
    if (status.textContent !== text) fill(status, text);
    nothing.hidden = cards.size > 0;
    status.hidden = !nothing.hidden;
  }

  function close(id, text) {
    const card = cards.get(id);
    const note = h("p.note", { tabindex: -1 }, text);
    const focused = card.contains(document.activeElement);
    open.delete(id);
    card.querySelector(".decision")?.replaceWith(h("div.row.decision", note));
    card.classList.add("settled");
    if (focused) note.focus();
  }

  async function load() {
    const { approvals } = await getAll("admin/approvals", { signal });
    const waiting = new Set(approvals.map((one) => one.call_id));
    for (const id of open)
      if (!waiting.has(id)) close(id, "It waits no longer: it was decided or cancelled, or has expired.");
    for (const held of approvals.filter((one) => !cards.has(one.call_id))) {
      const card = heldCall(held, (text) => {
        close(held.call_id, text);
        updateStatus();
      });
      cards.set(held.call_id, card);
      open.add(held.call_id);
      list.append(card);
    }
    updateStatus();
  }

  await load();
  every(REFRESH_S, signal, action(trouble, load));
  return [status, nothing, list, trouble];
}
