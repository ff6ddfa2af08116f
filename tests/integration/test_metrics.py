import httpx2
from prometheus_client.parser import text_string_to_metric_families

from skillcell import limits
from skillcell.dispatcher.monitoring.metrics import Metrics


def test_metrics_need_a_token_and_show_a_tenant_only_its_own(stack, tenant):
    other = stack.tenant(f"{tenant.name}-other")
    tenant.publish("one")
    for who, skill in ((tenant, "one"), (tenant, "one"), (tenant, "made-up"), (other, "made-up")):
        who.call(skill)
    tenant.events()
    headers = {"Authorization": f"Bearer {tenant.token('prometheus', 'monitor')['token']}"}
    text = httpx2.get(f"{stack.url}/metrics", headers=headers, trust_env=False).text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    values = {one.name: one.value for one in samples}
    names = ("calls_total", "refusals_total", "call_seconds_count", "queued_calls")
    assert [values[f"skillcell_{name}"] for name in names] == [2, 1, 2, 0]
    assert ({one.labels["tenant"] for one in samples}, "made-up" in text) == ({tenant.name}, False)
    assert httpx2.get(f"{stack.url}/metrics", trust_env=False).status_code == 401
    points = stack.admin("GET", "usage/overview", tenant=tenant.name)["points"]
    assert [sum(point[name] for point in points) for name in ("calls", "errors", "refused")] == [2, 0, 1]


def test_metric_labels_are_bounded():
    metrics, ended = Metrics(), {"type": "call.finished", "tenant": "t", "worker_ms": 1, "latency_ms": 1}
    metrics.observe([ended | {"skill": f"s{n}", "outcome": f"o{n}"} for n in range(3 * limits.METRIC_SKILLS)])
    assert metrics.text([], None).count(b"skillcell_calls_total{") == limits.METRIC_SKILLS + 1
