// One call as the audit log has it: the decision, the timeline and the payloads.

import { address, download, get, me } from "../api.js";
import { h } from "../dom.js";
import { fileList, result } from "../envelope.js";
import { block, json } from "../json.js";
import {
  action,
  badge,
  button,
  card,
  code,
  codes,
  count,
  empty,
  facts,
  field,
  label,
  link,
  plural,
  problem,
  quiet,
  time,
} from "../widgets.js";

const WORDS = {
  accepted: "Accepted",
  refused: "Refused",
  deferred: "Put off",
  dry_run: "Checked as a dry run",
  repeated: "Sent again with the same key",
  approved: "Approved",
  rejected: "Rejected",
  cancel_requested: "Asked to cancel",
  printed: "Printed",
  finished: "Finished",
  allowed: "Connection allowed",
  denied: "Connection denied",
};
const RULES = {
  "domain-member": "The agent is a member of the skill's domain.",
  grant: "The skill's domain has granted it to the agent.",
};
// The last word of an event's type, which is the same for a plan as for a call.
const kind = (event) => event.type.split(".").pop();

function timelineItem(event, start) {
  const detail = [
    event.approver && `by ${event.approver}`,
    kind(event) === "cancel_requested" && `by ${event.actor}`,
    code(event.host),
    event.secrets && ["with secrets ", codes(event.secrets)],
    badge(event.outcome),
    event.rule && ["rule ", code(event.rule)],
    event.approver && typeof event.payload === "string" && h("q", event.payload),
  ];
  const after = Math.max(new Date(event.time) - new Date(start), 0);
  const failed = ["refused", "rejected", "denied"].includes(kind(event)) || (event.outcome ?? "success") !== "success";
  return h(
    failed ? "li.bad" : "li",
    h(
      "p.head",
      h("b", WORDS[kind(event)] ?? event.type),
      quiet(after < 10_000 ? `+${count(after)} ms` : `+${count(Math.round(after / 1000))} s`),
    ),
    h(
      "p.detail",
      detail.filter(Boolean).map((part) => h("span", part)),
    ),
    h("p.help", time(event.time), ` · entry ${event.seq}`),
  );
}

function decision(events, first, last) {
  const decided = events.find((event) => event.approver);
  const hosts = (type) =>
    codes([...new Set(events.filter((event) => event.type === type).map((event) => event.host ?? "unnamed"))]);
  const allowed = hosts("egress.allowed");
  const denied = hosts("egress.denied");
  const refused = kind(first) === "refused";
  const open = { dry_run: badge("dry run"), deferred: "It has not been accepted." }[kind(first)] ?? "It has not ended.";
  const by = { refused: "Refused by", deferred: "Put off by" }[kind(first)] ?? "Allowed by";
  return facts({
    Outcome: last ? badge(last.outcome) : open,
    Agent: first.agent && link(first.agent, "audit", { agent: first.agent }),
    "Sent by": first.actor,
    Skill: first.skill && [link(label(first), "catalog", { q: first.skill }), first.domain && ` in ${first.domain}`],
    Canary: first.canary && `One was running, and this call went to the ${first.canary}.`,
    Digest: code(first.digest),
    Signer: code(first.signer),
    [by]: first.rule && [code(first.rule), " ", quiet(RULES[first.rule])],
    Approval: decided && [badge(kind(decided)), ` by ${decided.approver}, under `, code(decided.rule)],
    "Stopped by": !refused && code(last?.rule),
    Connections: allowed ?? (!refused && !denied && "None"),
    "Denied hosts": denied,
    Time:
      last?.latency_ms != null &&
      `${count(last.latency_ms)} ms in all; ${count(last.execution_time_ms)} ms running, in ${plural(last.attempts, "attempt")}`,
    Steps:
      (last?.composite || first.type.startsWith("plan.")) && link("Their events", "audit", { plan_id: first.call_id }),
    Plan: first.plan_id && link(code(first.plan_id), "call", { id: first.plan_id }),
    Trace: first.trace_id && link(code(first.trace_id), "audit", { trace_id: first.trace_id }),
  });
}

function whyAbsent(event) {
  if (event.erased) return "It has been erased.";
  return me.role === "auditor" ? "Only an admin can read it." : "It is not kept.";
}

function payload(title, event, draw) {
  if (!event?.payload_sha256) return null;
  if (event.altered) return card(title, problem(new Error("What is stored does not match the log's hash.")));
  if (event.payload != null) return card(title, draw(event.payload));
  return card(title, h("p.muted", whyAbsent(event), " The log has its salted hash: ", code(event.payload_sha256)));
}

function callInput(input) {
  if (!("args" in input)) return json(input);
  const files = Object.entries(input.files ?? {}).map(([path, sha256]) => ({ path, sha256 }));
  return [
    json(input.args),
    facts({ Context: Object.keys(input.context ?? {}).length > 0 && json(input.context), Files: fileList(files) }),
  ];
}

async function trace(id, signal) {
  const path = encodeURIComponent(id);
  const { events } = await get(`admin/audit/calls/${path}`, { signal }).catch((error) => {
    if (["not_found", "invalid_request"].includes(error.code)) return { events: [] };
    throw error;
  });
  if (!events.length) return empty("The log has no such call.", "Check the id, and the tenant.");
  const find = (...kinds) => events.find((event) => kinds.includes(kind(event)));
  const first = find("accepted", "dry_run", "refused") ?? events[0];
  const last = find("finished", "refused");
  const trouble = h("div");
  const receipt = action(trouble, () =>
    download(`receipt-${id}.json`, `calls/${path}/receipt`, { params: { tenant: me.tenant } }),
  );
  const proof =
    last &&
    h(
      "p.row",
      button("Download the receipt", receipt),
      quiet(code("skillcell audit verify --receipt"), " checks it offline."),
    );
  const printed = ({ stdout, stderr }) => facts({ stdout: stdout && block(stdout), stderr: stderr && block(stderr) });
  return h(
    "div.pair",
    card("Decision", decision(events, first, last), proof, trouble),
    card(
      "Timeline",
      h(
        "ol.timeline",
        events.map((event) => timelineItem(event, first.time)),
      ),
    ),
    payload("Arguments", find("accepted", "dry_run"), callInput),
    payload("Result", last, (envelope) => ("result_summary" in envelope ? result(envelope) : json(envelope))),
    payload("Printed", find("printed"), printed),
  );
}

export default async function page({ params, signal }) {
  const id = h("input.mono", {
    value: params.id,
    size: 34,
    required: true,
    pattern: "\\s*[0-9a-f]{32}\\s*",
    title: "32 hexadecimal digits",
  });
  function onsubmit(event) {
    event.preventDefault();
    const to = address("call", { id: id.value.trim() });
    if (to === location.hash) dispatchEvent(new Event("hashchange"));
    else location.hash = to;
  }
  const none = empty(
    "Which call?",
    "Paste the ",
    code("call_id"),
    " of its envelope, or find it in the ",
    link("audit log", "audit"),
    ".",
  );
  return [
    h("form.row", { onsubmit }, field("Call id", id), h("button", "Show")),
    params.id ? await trace(params.id, signal) : none,
  ];
}
