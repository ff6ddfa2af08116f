// Searches, downloads and verifies the audit log.

import { SYSTEM, address, download, lines, me } from "../api.js";
import { fill, h } from "../dom.js";
import { json } from "../json.js";
import { verification } from "../verification.js";
import {
  action,
  badge,
  button,
  code,
  empty,
  field,
  label,
  link,
  plural,
  quiet,
  table,
  tick,
  time,
} from "../widgets.js";

const PAGE = 50;
const COMMON = { type: "Event type", agent: "Agent", skill: "Skill", outcome: "Outcome" };
const RARE = {
  domain: "Domain",
  rule: "Rule",
  host: "Host",
  trace_id: "Trace id",
  call_id: "Call id",
  plan_id: "Plan id",
  since: "From (UTC)",
  until: "To (UTC)",
};
const SAMPLES = { type: "call.finished", outcome: "forbidden", rule: "domain-ownership" };
const FORMATS = { csv: ["CSV", "csv"], jsonl: ["JSON Lines", "jsonl"], ocsf: ["OCSF", "ocsf.jsonl"] };
const isTime = (name) => name === "since" || name === "until";

/** A button with the entry's number, which shows the whole entry in a row below. */
function opener(event) {
  const whole = h("tr.whole", h("td", { colspan: Object.keys(COLUMNS).length }, json(event)));
  const toggle = () => {
    if (whole.isConnected) whole.remove();
    else control.closest("tr").after(whole);
    control.setAttribute("aria-expanded", whole.isConnected);
  };
  const control = h(
    "button.opener",
    { type: "button", onclick: toggle, "aria-expanded": "false", "aria-label": `Entry ${event.seq}` },
    event.seq,
  );
  return control;
}

const COLUMNS = {
  Entry: opener,
  "Time (UTC)": (event) => time(event.time, ""),
  Event: (event) =>
    event.call_id && me.tenant !== SYSTEM ? link(event.type, "call", { id: event.call_id }) : event.type,
  Who: (event) => event.approver ?? event.actor ?? event.agent,
  About: (event) => [
    label(event) ?? event.request?.split("?")[0] ?? event.holder,
    event.host && h("div", code(event.host)),
  ],
  Outcome: (event) => badge(event.outcome ?? (event.type === "egress.denied" ? "denied" : null)),
  Rule: (event) => code(event.rule),
};

export default async function page({ params, signal }) {
  const input = (name) =>
    h("input", {
      name,
      value: params[name],
      placeholder: SAMPLES[name] && `such as ${SAMPLES[name]}`,
      type: isTime(name) && "datetime-local",
      spellcheck: "false",
    });
  const fields = (names) =>
    h(
      "div.fields",
      Object.entries(names).map(([name, text]) => field(text, input(name))),
    );
  const results = h("div.stack");
  const trouble = h("div");
  const status = h("p.muted", { role: "status", tabindex: -1 });
  // The filters of the results that are shown. The form may have been edited since.
  let applied;
  const asked = () =>
    Object.fromEntries(Object.entries(applied).map(([name, value]) => [name, isTime(name) ? `${value}Z` : value]));
  const filled = () =>
    Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value),
    );

  async function load(before) {
    // Asking for one event more than a page shows whether another page follows.
    const found = await lines("admin/audit/events", {
      params: { ...asked(), before, limit: PAGE + 1, newest_first: true },
      signal,
    });
    const events = found.slice(0, PAGE);
    const hasOlder = found.length > PAGE;
    const turn = (text, to) =>
      button(
        text,
        action(trouble, () => go(to)),
      );
    const summary = `${plural(events.length, "event")}, newest first${hasOlder ? "; there are more" : ""}`;
    fill(status, events.length ? summary : "No events");
    fill(
      results,
      events.length
        ? table("Events", COLUMNS, events)
        : empty("No event matches.", "Filters match whole values. Take one away, or widen the period."),
      (before || hasOlder) && h("p.row", before && turn("Newest"), hasOlder && turn("Older", events.at(-1).seq)),
    );
  }

  async function go(before) {
    history.pushState(null, "", address("audit", { ...applied, before }));
    await load(before);
    status.focus();
  }

  const onsubmit = action(trouble, () => {
    applied = filled();
    fill(results);
    fill(status);
    return go();
  });
  const denied = h("input", { type: "checkbox", name: "denied", value: "true", checked: params.denied === "true" });
  const form = h(
    "form.card",
    { onsubmit, "aria-label": "Filters" },
    fields(COMMON),
    h("details", { open: Object.keys(RARE).some((name) => params[name]) }, h("summary", "More filters"), fields(RARE)),
    h(
      "div.row",
      h("button.primary", "Search"),
      tick("Only denials", denied),
      me.role === "auditor" && quiet("Each search is itself recorded."),
    ),
  );
  const saving = Object.entries(FORMATS).map(([format, [name, ending]]) => {
    return button(
      name,
      action(trouble, () =>
        download(`${me.tenant}-audit.${ending}`, "admin/audit/events", { params: { ...asked(), format } }),
      ),
    );
  });

  applied = filled();
  await action(trouble, () => load(params.before))();
  return [
    verification(signal),
    form,
    h(
      "section.card.events",
      h("div.head", status, h("p.row", quiet("Download all that match"), saving)),
      trouble,
      results,
    ),
  ];
}
