// The published skills, with their releases and canaries.

import { getAll, me } from "../api.js";
import { fill, h } from "../dom.js";
import {
  badge,
  button,
  code,
  codes,
  count,
  empty,
  facts,
  field,
  link,
  plural,
  quiet,
  table,
  time,
} from "../widgets.js";

const PAGE = 50;
const brief = (hash) => h("code", { title: hash }, hash.replace("sha256:", "").slice(0, 12));

function permissionList({ permissions, preload }) {
  const kinds = {
    Network: permissions.network,
    Secrets: permissions.secrets,
    "Secret values": permissions.secret_values,
    Preload: preload,
  };
  const held = Object.entries(kinds).filter(([, names]) => names.length);
  return held.length ? held.map(([kind, names]) => h("div", quiet(kind, " "), codes(names))) : quiet("None");
}

function canaryNote(canary) {
  return h(
    "div.note",
    h(
      "p",
      badge("canary"),
      ` ${canary.version} gets ${canary.percent}% of the calls of ${canary.baseline}, since `,
      time(canary.started_at),
      ".",
    ),
    h(
      "p",
      `So far ${canary.evidence}. Promotion needs ${count(canary.min_calls)} successes, at most ${canary.max_slowdown} times as slow.`,
    ),
  );
}

function skill(releases, current, canaries, untrusted) {
  const { manifest, origin, digest, signer } = releases.find((one) => one.manifest.version === current) ?? releases[0];
  const has = (version) => releases.some((one) => one.manifest.version === version);
  const canary = canaries.find((one) => one.name === (manifest.plugin ?? manifest.name) && has(one.version));
  const about = [
    manifest.kind,
    `domain ${manifest.domain}`,
    manifest.plugin && `plugin ${manifest.plugin}`,
    origin && `installed from ${origin}`,
  ];
  const columns = {
    Version: (one) => [one.manifest.version, " ", one.manifest.version === current && badge("current")],
    Stage: (one) => [badge(one.stage), one.reason && h("p.help", one.reason)],
    Permissions: (one) => permissionList(one.manifest),
    Digest: (one) => brief(one.digest),
    Signer: (one) => [brief(one.signer), " ", untrusted.includes(one.digest) && badge("untrusted")],
  };
  const { timeout_s, memory_mb, cpus } = manifest.limits;
  const details = facts({
    "When to use": manifest.when_to_use,
    "When not to": manifest.when_not_to_use,
    Limits: `${timeout_s} s, ${memory_mb} MB, ${plural(cpus, "CPU")}`,
    Packages: codes(manifest.packages),
    Digest: code(digest),
    Signer: code(signer),
  });
  const links = [
    me.role !== "auditor" && link("Try", "try", { skill: manifest.name, domain: manifest.domain }),
    link("Events", "audit", { skill: manifest.name }),
  ];
  return h(
    "section.card.skill",
    { "aria-label": manifest.name },
    h("div.head", h("h2", manifest.name, " ", quiet(about.filter(Boolean).join(" · "))), h("p.row", links)),
    h("p.text", manifest.description),
    canary && canaryNote(canary),
    table(`Releases of ${manifest.name}`, columns, releases),
    h("details", h("summary", `More on ${manifest.version}`), details),
  );
}

export default async function page({ params, signal }) {
  const { releases, current, canaries, untrusted } = await getAll("admin/releases", { signal });
  if (!releases.length)
    return empty("No skill has been published.", "Publish a folder with ", code("skillcell publish DIR"), ".");
  const skills = [...Map.groupBy(releases, (one) => one.manifest.name)];
  const list = h("div.stack");
  const tally = h("p.muted", { role: "status" });
  const filter = h("input", { type: "search", value: params.q, oninput: () => draw(PAGE) });

  function draw(most) {
    const words = filter.value.toLowerCase().split(/\s+/);
    const text = ({ manifest: one, stage }) =>
      `${one.name} ${one.domain} ${one.plugin ?? ""} ${stage} ${one.description}`.toLowerCase();
    const found = skills.filter(([, all]) => all.some((one) => words.every((word) => text(one).includes(word))));
    const more = () => {
      draw(most + PAGE);
      list.children[most].querySelector("a").focus();
    };
    fill(tally, `${count(found.length)} of ${plural(skills.length, "skill")}`);
    fill(
      list,
      found.slice(0, most).map(([name, all]) => skill(all, current[name], canaries, untrusted)),
      found.length > most && h("p", button("Show more", more)),
      !found.length && empty("No skill matches.", "The filter reads names, domains, plugins, stages and descriptions."),
    );
  }

  draw(PAGE);
  return [h("div.row", field("Filter", filter), tally), list];
}
