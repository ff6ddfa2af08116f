from tests.support import web
from tests.system import images


def test_one_command_makes_a_base_with_node_and_system_packages(stack, tenant):
    try:
        stack.cli("base", "create", "test-node", "nodejs", "jq", "curl")
    finally:
        images.remove(stack.engine, "skillcell-base:test-node")
    files = {"scripts/sum.js": "console.log(Number(process.argv[2]) + 1)", "scripts/pick.sh": "jq .a"}
    assert tenant.release("tools", None, files, base="test-node").warnings == []
    assert tenant.data("tools", {"script": "scripts/sum.js", "argv": ["41"]})["stdout"] == "42\n"
    assert tenant.data("tools", {"script": "scripts/pick.sh", "stdin": '{"a": 1}'})["stdout"] == "1\n"

    with web.serve() as server:
        host = f"localhost:{server.port}"
        permissions = {"network": [host], "secrets": ["KEY"]}
        tenant.apply(domains={"orders": {"permissions": permissions}, "finance": {}})
        tenant.secret("KEY", "the-real-value", host)
        script = {"scripts/get.sh": f'curl -sS -H "X-Key: $KEY" https://{host}/echo'}
        tenant.release("fetch", None, script, base="test-node", permissions=permissions)
        assert "*" * 14 in tenant.data("fetch", {"script": "scripts/get.sh"})["stdout"]
        assert server.seen[-1]["X-Key"] == "the-real-value"

    admin = tenant.token("ada", "admin")["token"]
    assert stack.cli("base", "create", "mine", "jq", check=False, SKILLCELL_TOKEN=admin).returncode == 1
