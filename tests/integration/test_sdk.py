import asyncio
import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from skillcell import AsyncClient, Client
from skillcell.contract import SkillcellError
from tests.support import model
from tests.support.stack import ROOT

CODE = "def run(args, ctx): return {'rows': list(range(args['n'])), 'user': ctx.get('user')}"


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("sdk")
    about = {"description": "Count from zero.", "when_not_to_use": "Counting down."}
    tenant.publish("count", CODE, parameters={"n": "integer"}, **about)
    tenant.publish("shell", None, {"scripts/do.sh": 'eval "$1"'})
    return tenant


def test_the_async_client_does_what_the_sync_one_does(shop, tmp_path):
    (tmp_path / "in").write_bytes(content := os.urandom(3_000_000))

    async def work():
        async with AsyncClient(shop.stack.url, shop.client().token) as client:
            counted = await asyncio.gather(*(client.call("count", {"n": n}) for n in range(3)))
            copied = await client.call(
                "shell", {"script": "scripts/do.sh", "argv": ["cp in out"]}, files=[tmp_path / "in"]
            )
            slow = await client.submit("shell", {"script": "scripts/do.sh", "argv": ["sleep 20"]})
            await client.cancel(slow.call_id)
            names = [skill.name for skill in (await client.search()).skills]
            ended = await client.wait(slow.call_id)
            return (
                [one.data["rows"] for one in counted],
                await client.download(copied.files[0]),
                ended.error.code,
                names,
            )

    assert asyncio.run(work()) == ([[], [0], [0, 1]], content, "cancelled", ["count", "shell"])


def test_a_call_whose_answer_is_lost_is_sent_again_and_runs_once(shop):
    def relay(listener):
        for lose in (True, False):
            with (
                listener.accept()[0] as near,
                socket.create_connection(("127.0.0.1", shop.stack.ports["dispatcher"])) as far,
            ):
                request = b""
                while not request.endswith(b"}"):
                    request += near.recv(65536)
                far.sendall(request.replace(b"keep-alive", b"close"))
                answer = far.makefile("rb").read()
                near.sendall(b"" if lose else answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        envelope = Client(f"http://127.0.0.1:{listener.getsockname()[1]}", shop.client().token).call("count", {"n": 1})
    types = sorted(event["type"] for event in shop.events(call_id=envelope.call_id))
    assert (envelope.status, types) == ("success", ["call.accepted", "call.finished", "call.repeated"])


def test_tools_and_their_calls_in_each_makers_format(shop):
    client = shop.client()
    toolbox = client.tools(context={"user": "ada"})
    (chat, *_), (responses, *_), (anthropic, *_) = toolbox.openai(), toolbox.openai_responses(), toolbox.anthropic()
    assert chat["function"]["parameters"] == responses["parameters"] == anthropic["input_schema"]
    assert anthropic["description"] == "Count from zero.\nDo not use it for: Counting down."
    arguments = {"n": 1, "_context": {"user": "mallory"}}
    answers = [
        client.answer(toolbox, {"id": "a", "function": {"name": "count", "arguments": json.dumps(arguments)}}),
        client.answer(
            toolbox, {"type": "function_call", "call_id": "b", "name": "count", "arguments": json.dumps(arguments)}
        ),
        client.answer(toolbox, {"type": "tool_use", "id": "c", "name": "count", "input": arguments}),
    ]
    assert [answers[0]["tool_call_id"], answers[1]["call_id"], answers[2]["tool_use_id"]] == ["a", "b", "c"]
    assert [json.loads(one.get("content") or one["output"])["data"] for one in answers] == [
        {"rows": [0], "user": "ada"}
    ] * 3


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("count", '{"n": ', "not usable"),
        ("count", {"m": 1}, "invalid_args"),
        ("cuont", {}, "Did you mean 'count'"),
        ("shell", {"script": "scripts/do.sh", "_files": ["/etc/hostname"]}, "not usable"),
        ("skillcell__describe", {}, "skill is required"),
        ("skillcell__result", {"call_id": "nonsense"}, "no such call"),
    ],
)
def test_what_a_model_gets_wrong_comes_back_as_a_result(shop, name, arguments, said):
    result = shop.client().use(shop.client().tools(), name, arguments)
    assert (result.is_error, said in result.text) == (True, True)


def test_a_large_result_is_cut_and_can_be_read_to_its_end(shop):
    client = shop.client()
    toolbox = client.tools(budget_chars=2000)
    result = client.use(toolbox, "count", {"n": 1500})
    shown = json.loads(result.text)
    assert (len(result.text) <= 2000, shown["data_preview"]["rows"][:2], len(result.envelope.data["rows"])) == (
        True,
        [0, 1],
        1500,
    )
    text = ""
    while not text.endswith("}"):
        text += client.use(
            toolbox, "skillcell__result", {"call_id": shown["call_id"], "offset": len(text)}
        ).text.partition("\n[Cut")[0]
    assert json.loads(text) == result.envelope.data


def test_a_wrong_token_is_not_the_models_to_correct(shop):
    with pytest.raises(SkillcellError, match="not known"):
        Client(shop.stack.url, "wrong").use(shop.client().tools(), "count", {"n": 1})


@pytest.mark.parametrize("recipe", ["function_calling", "pydantic_ai_agent"])
def test_a_recipe_carries_a_models_call_to_a_skill_and_back(shop, recipe):
    with model.serve(
        model.tool_call("count", {"n": 3}), lambda request: request["messages"][-1]["content"]
    ) as endpoint:
        environment = endpoint.environment | {
            "MODEL": "m",
            "SKILLCELL_URL": shop.stack.url,
            "SKILLCELL_TOKEN": shop.client().token,
        }
        command = [sys.executable, ROOT / f"examples/recipes/{recipe}.py", "count to three"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert '"rows":[0,1,2]' in done.stdout, done.stderr
    assert "count" in [tool["function"]["name"] for tool in endpoint.requests[0]["tools"]]
