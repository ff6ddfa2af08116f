// The report for a security review.

import { address, get, me } from "../api.js";
import { fill, h, save } from "../dom.js";
import { pretty } from "../json.js";
import { action, button, card, code, codes, count, field, label, link, quiet, table, time } from "../widgets.js";

const DAYS = 30;
const OUTCOMES = ["forbidden", "untrusted_image", "unauthenticated"];

function section(title, about, none, rows, columns) {
  const content = rows.length ? [h("p.muted", about), table(title, columns, rows)] : h("p.muted", none);
  return card([title, " ", quiet(count(rows.length))], content);
}

/**
 * The audit filters that find a row's denials. Where a denial has no agent, the report gives its sender instead,
 * and where it has no rule, its outcome or its type.
 */
function filtersOf({ agent, skill, rule, host }) {
  let cause = "rule";
  if (OUTCOMES.includes(rule)) cause = "outcome";
  else if (/^(egress|security)\./.test(rule)) cause = "type";
  return { agent: agent?.includes(":") ? null : agent, skill, [cause]: rule, host, denied: "true" };
}

function sections(report, since) {
  const events = (text, filters) => link(text, "audit", { ...filters, since: since && `${since}T00:00` });
  return [
    section(
      "Access across domains",
      "Agents that may call a skill of a domain that they are not in.",
      "No agent has a grant from another domain.",
      report.cross_domain,
      {
        Agent: (row) => row.agent,
        Skill: (row) => link(row.skill, "catalog", { q: row.skill }),
        Domain: (row) => row.domain,
        Expires: (row) => time(row.expires_at) ?? "Never",
        Calls: ({ agent, skill, calls }) => events(count(calls), { agent, skill, type: "call.finished" }),
      },
    ),
    section(
      "Network and secrets",
      "Releases that can reach a host or use a secret.",
      "No release can reach a host or use a secret.",
      report.privileged,
      {
        Release: (row) => link(label(row), "catalog", { q: row.skill }),
        Domain: (row) => row.domain,
        Network: (row) => codes(row.network),
        Secrets: (row) => codes(row.secrets),
        "Secret values": (row) => codes(row.secret_values),
      },
    ),
    section(
      "Unused permissions",
      "Given, but not used in this period. Consider taking them away.",
      "No permission went unused in this period.",
      report.unused,
      {
        Kind: (row) => row.kind,
        Holder: (row) => row.holder,
        Permission: (row) => code(row.what),
      },
    ),
    section(
      "Denials",
      "What was refused most often in this period, and by which rule. At most 500 rows are shown.",
      "Nothing was denied in this period.",
      report.denied,
      {
        Agent: (row) => row.agent,
        Skill: (row) => row.skill,
        Rule: (row) => code(row.rule),
        Host: (row) => code(row.host),
        Times: (row) => events(count(row.count), filtersOf(row)),
      },
    ),
  ];
}

export default async function page({ params, signal }) {
  const since = h("input", {
    type: "date",
    required: true,
    value: params.since ?? new Date(Date.now() - DAYS * 86_400_000).toISOString().slice(0, 10),
  });
  const body = h("div.stack");
  const trouble = h("div");
  let report;
  async function load() {
    const day = since.value;
    report = await get("admin/audit/review", { params: { since: day }, signal });
    fill(body, sections(report, day));
  }
  const onsubmit = action(trouble, () => {
    history.replaceState(null, "", address("review", { since: since.value }));
    return load();
  });
  await load();
  const keep = button("Download as JSON", () => save(`${me.tenant}-review.json`, pretty(report)));
  return [h("form.row", { onsubmit }, field("Since (UTC)", since), h("button", "Update"), keep), trouble, body];
}
