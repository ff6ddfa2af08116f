import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.contract import SkillcellError, hosts
from skillcell.contract.manifest import Manifest
from skillcell.core.policy import files, rules
from skillcell.core.policy.model import Policy

AGENTS, DOMAINS, SKILLS = ("ann", "bob", "cy"), ("orders", "finance", "legal"), ("one", "two")


def skill(name="one", domain="orders", **more):
    built = {"tenant": "t", "kind": "function", "parameters": {}, "source_hash": "sha256:" + "0" * 64}
    return Manifest(name=name, description="d", version="1.0.0", domain=domain, **built, **more)


def load(tmp_path, text):
    (tmp_path / "p.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return files.load(tmp_path / "p.yaml")[0]


def some(names):
    return st.lists(st.sampled_from(names), unique=True)


@given(
    members=st.fixed_dictionaries({agent: some(DOMAINS) for agent in AGENTS}),
    grants=st.sets(st.tuples(*map(st.sampled_from, (DOMAINS, AGENTS, SKILLS)))),
    asked=st.tuples(*map(st.sampled_from, (DOMAINS, (*AGENTS, "stranger"), SKILLS))),
)
def test_only_membership_or_a_grant_allows(members, grants, asked):
    policy = Policy(
        tenant="t",
        agents={agent: {"domains": domains} for agent, domains in members.items()},
        domains={d: {"grants": [{"to": a, "skills": [s]} for o, a, s in grants if o == d]} for d in DOMAINS},
    )
    domain, agent, name = asked
    if domain in members.get(agent, ()) or asked in grants:
        assert rules.authorise(policy, agent, skill(name, domain), 0) in ("domain-member", "grant")
    else:
        with pytest.raises(SkillcellError) as refusal:
            rules.authorise(policy, agent, skill(name, domain), 0)
        assert refusal.value.error.rule in refusal.value.error.message


@pytest.mark.parametrize(
    "domain", ["", "{}", "{permissions: }", "{permissions: {}}", "{permissions: {network: , secrets: []}}"]
)
@pytest.mark.parametrize("declared", [{"network": ["api.example"]}, {"secrets": ["KEY"]}])
def test_an_absent_null_or_empty_cap_denies(tmp_path, domain, declared):
    policy = load(tmp_path, f"tenant: t\ndomains:\n  orders: {domain}\n")
    rules.check_cap(policy, skill())
    with pytest.raises(SkillcellError, match="domain-cap"):
        rules.check_cap(policy, skill(permissions=declared))


@pytest.mark.parametrize(
    ("pattern", "host", "covered"),
    [
        ("a.example", "a.example", True),
        ("a.example", "A.example:443", True),
        ("a.example:443", "a.example", False),
        ("a.example", "xa.example", False),
        ("a.example", "a.example:22", False),
        ("a.example", "*.a.example", False),
        ("*.a.example", "b.a.example", True),
        ("*.a.example", "a.example", False),
        ("*.a.example", "ba.example", False),
        ("*.a.example", "b.a.example:22", False),
    ],
)
def test_a_cap_matches_whole_labels_and_the_port(pattern, host, covered):
    assert hosts.pattern(pattern).covers(hosts.pattern(host)) is covered


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tenant: t\ndomains: {orders: {permisions: {}}}", "Did you mean 'permissions'"),
        ("tenant: t\nagent: {}", "Did you mean 'agents'"),
        ("tenant: t\nagents: {a: {domains: [order]}}\ndomains: {orders: }", "Did you mean 'orders'"),
        ("tenant: t\ndomains: {orders: {grants: [{to: x, skills: [a]}]}}", "listed under `agents`"),
        ("tenant: t\ntenant: u", "line 2"),
        ("tenant: t\nagents:\n\ta: {}", "line 3"),
        ("tenant: ../x", "lower-case"),
        ("tenant: t\ndomains: {orders: {permissions: {network: [https://a.example/]}}}", "not a URL"),
        ("tenant: !!python/name:os.system x", "not valid YAML"),
        ("- a", "keys with values"),
        ("# nothing", "holds no policy"),
        ("[" * 5000, "not valid YAML"),
        ("tenant: t".encode("utf-16"), "Save it as UTF-8"),
        (
            "a: &a [1]\n" + "".join(f"{'a' * n}: &{'a' * n} [{f'*{chr(97) * (n - 1)},' * 9}]\n" for n in range(2, 12)),
            "values",
        ),
    ],
    ids=range(14),
)
def test_a_broken_policy_names_its_cause(tmp_path, text, said):
    with pytest.raises(SkillcellError, match=said):
        load(tmp_path, text)


def test_a_policy_saved_on_windows_reads_the_same(tmp_path):
    clean = "tenant: t\nagents:\n  no: {domains: [orders]}\ndomains:\n  orders:\n"
    expected = load(tmp_path, clean)
    assert list(expected.agents) == ["no"]
    assert load(tmp_path, "\ufeff" + clean.replace("\n", "  \r\n")) == expected


@given(
    st.lists(st.sampled_from([*"{}[]:,-&*!|>'\"#?%@ \n\t", "tenant", "agents", "a", "1.5", "<<", "!!set", "\\ud800"]))
)
def test_any_text_is_a_policy_or_a_clear_error(tmp_path_factory, pieces):
    try:
        outcome = load(tmp_path_factory.getbasetemp(), "".join(pieces)).tenant
    except SkillcellError as error:
        outcome = error.error.hint
    assert outcome
