// Calls a skill from a form that is made from its schema.

import { download, get, me, post } from "../api.js";
import { fill, h } from "../dom.js";
import { result } from "../envelope.js";
import { parseInput, pretty } from "../json.js";
import { schemaForm } from "../schema-form.js";
import {
  action,
  badge,
  button,
  card,
  code,
  count,
  empty,
  facts,
  field,
  label,
  link,
  problem,
  select,
  tick,
} from "../widgets.js";

const WAIT_S = 20;
const isFinal = (envelope) => ["success", "error"].includes(envelope.status);

function attached(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ path: file.name, base64: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

function answer(envelope, asAgent) {
  const trouble = h("div");
  const saving = (file) => action(trouble, () => download(file.path.split("/").pop(), `files/${file.ref}`, asAgent));
  const cancel = action(trouble, () => post(`calls/${envelope.call_id}/cancel`, undefined, asAgent));
  return [
    h("p.row", badge(envelope.error?.code ?? envelope.status), envelope.dry_run && badge("dry run")),
    result(envelope, (file) => button(file.path, saving(file))),
    facts({
      Release: label(envelope),
      "Ran for": envelope.attempts > 0 && `${count(envelope.execution_time_ms)} ms`,
      Call:
        me.role === "agent" ? code(envelope.call_id) : link(code(envelope.call_id), "call", { id: envelope.call_id }),
    }),
    !isFinal(envelope) && h("p", button("Cancel the call", cancel)),
    trouble,
  ];
}

/** The arguments, as a form or as JSON. */
function argumentsOf(skill) {
  const form = schemaForm(skill.parameters);
  const text = h("textarea.mono", { rows: 9, spellcheck: "false", placeholder: "{}" });
  const raw = h("input", { type: "checkbox", checked: !form, onchange: toggle });
  const editor = field(
    "Arguments as JSON",
    text,
    form ? "Sensitive values are not copied from the form." : "The schema names no arguments.",
  );
  const shown = h("div", form?.node ?? editor);
  let copied = "";
  function toggle() {
    fill(shown, raw.checked ? editor : form.node);
    // JSON that the user has edited is not overwritten with the form's values.
    if (!raw.checked || text.value !== copied) return;
    try {
      text.value = copied = pretty(form.read(false));
    } catch (error) {
      shown.prepend(problem(error));
    }
  }
  const read = () => (raw.checked ? parseInput(text.value, "The text of the arguments") : form.read(true));
  return { node: [shown, form && tick("Edit as JSON", raw)], read };
}

function callForm(skill, asAgent) {
  const args = argumentsOf(skill);
  const dry = h("input", { type: "checkbox" });
  const version = h("input", { placeholder: skill.version });
  const context = h("textarea.mono", { rows: 3, spellcheck: "false", placeholder: "{}" });
  const files = h("input", { type: "file", multiple: true });
  const output = h("div.stack", { "aria-live": "polite" }, h("p.muted", "The call's envelope appears here."));
  // The id of the newest call. An older call that is still being followed must not draw over it.
  let latest;

  async function follow(envelope) {
    const id = envelope.call_id;
    latest = id;
    let shown;
    while (latest === id) {
      if (shown !== envelope.status) fill(output, answer(envelope, asAgent));
      if (isFinal(envelope)) return;
      shown = envelope.status;
      envelope = await get(`calls/${id}`, { ...asAgent, params: { wait_s: WAIT_S } });
    }
  }

  const onsubmit = action(output, async () => {
    latest = null;
    const request = {
      skill: skill.name,
      args: args.read(),
      context: parseInput(context.value, "The context"),
      dry_run: dry.checked,
      version: version.value || undefined,
      files: await Promise.all([...files.files].map(attached)),
      wait_s: 2,
    };
    fill(output, h("p.muted", "Calling…"));
    const envelope = await post("calls", request, { ...asAgent, envelope: true });
    // Not awaited: a call that waits for an approver must not hold up the next.
    follow(envelope).catch((error) => output.append(problem(error)));
  });
  const more = h(
    "div.stack",
    field("Version", version, "Exact, or a range such as ^1.2.0. The form is for the current one."),
    field("Context as JSON", context, skill.requires.length > 0 && `It requires ${skill.requires.join(", ")}.`),
    field("Files", files, "Up to about 6 MB in all."),
  );
  const form = h(
    "form.card",
    { onsubmit },
    h("h2", `${skill.name}@${skill.version}`),
    h("p.text", skill.description),
    skill.deprecated && h("p.note", skill.deprecated),
    args.node,
    h("details", { open: skill.requires.length > 0 }, h("summary", "Version, context and files"), more),
    h("div.row", h("button.primary", "Call"), tick("Dry run: check it, and run nothing", dry)),
  );
  return h("div.pair", form, card("Result", output));
}

export default async function page({ params, signal }) {
  const policy = me.role === "agent" ? null : await get("admin/policy", { signal });
  const agents = policy && Object.keys(policy.agents).sort();
  if (agents?.length === 0)
    return empty("The policy has no agents.", "Add one under ", code("agents"), ", and apply it.");
  const member = agents?.find((name) => policy.agents[name].domains.includes(params.domain));
  const agent = agents && select(agents, params.agent ?? member, { onchange: () => load() });
  const picker = select([]);
  const search = h("input", { type: "search", onchange: () => load() });
  const searching = h("div", { hidden: true }, field("Search", search));
  const body = h("div");
  // Counts the loads, so that a slow answer to an earlier one is dropped.
  let turn = 0;
  let wanted = params.skill;

  async function load() {
    const mine = ++turn;
    const asAgent = { signal, headers: agent ? { "Skillcell-Agent": `${me.tenant}/${agent.value}` } : {} };
    // The old form is removed at once, because it would call as the agent that was chosen before.
    fill(body);
    picker.onchange = null;
    try {
      const { skills, total } = await get("skills", { ...asAgent, params: { q: search.value } });
      if (mine !== turn) return;
      if (wanted && !search.value && total > skills.length && !skills.some((one) => one.name === wanted)) {
        search.value = wanted;
        return await load();
      }
      searching.hidden = !search.value && total <= skills.length;
      const names = skills.map((one) => one.name).sort();
      fill(picker, [...select(names, wanted).options]);
      const draw = () =>
        fill(
          body,
          callForm(
            skills.find((one) => one.name === picker.value),
            asAgent,
          ),
        );
      picker.onchange = () => {
        wanted = picker.value;
        draw();
      };
      const who = agent?.value ?? me.name;
      if (!total)
        return fill(
          body,
          empty(`${who} may call no skill.`, "Publish one in its domains, or grant it one in the policy."),
        );
      if (!skills.length) return fill(body, empty("No skill matches.", "Search with other words."));
      picker.value = names.includes(wanted) ? wanted : names[0];
      draw();
      if (wanted && wanted !== picker.value && ["", wanted].includes(search.value))
        body.prepend(h("p.note.above", `${who} may not call ${wanted}.`));
    } catch (error) {
      if (mine === turn) fill(body, problem(error));
    }
  }

  await load();
  return [h("div.row", agent && field("Call as", agent), searching, field("Skill", picker)), body];
}
