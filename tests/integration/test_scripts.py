import gzip
import json

import pytest

from skillcell.contract import SkillcellError

FILES = {
    "scripts/cli.py": """
import argparse, json, pathlib, sys
import sibling, calendar
from scripts.pkg import util
parser = argparse.ArgumentParser()
parser.add_argument("words", nargs="*")
asset = (pathlib.Path(__file__).parent.parent / "assets/greeting.txt").read_text()
if __name__ == "__main__":
    seen = [parser.parse_args().words, sys.stdin.read(), asset, sibling.N, util.N, calendar.N]
    print(json.dumps(seen, ensure_ascii=False))
""",
    "scripts/sibling.py": "N = 1",
    "scripts/calendar.py": "N = 3",
    "scripts/pkg/__init__.py": "",
    "scripts/pkg/util.py": "N = 2\nif __name__ == '__main__': print(__spec__ and __spec__.name)",
    "scripts/pkg/relative.py": "from . import util\nprint(util.N)",
    "scripts/ending.py": """
import atexit, os, sys, threading, time
def globals_in_a_cycle(): pass
print("before")
how = sys.argv[1]
if how == "untidy":
    left_open = open("open.txt", "w")
    left_open.write("flushed")
    atexit.register(print, "atexit")
    threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
elif how == "tidy":
    atexit.register(print, "atexit", end="")
    threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
elif how == "zipped":
    left_open = __import__("gzip").open("open.gz", "wt")
    left_open.write("flushed")
elif how == "closed":
    os.closerange(3, 100)
    time.sleep(0.1)
    print("still here")
elif how == "hang":
    time.sleep(60)
elif how == "flood":
    print("é" * 1_000_000)
elif how == "binary":
    os.write(1, b"\\xff")
else:
    eval(how)
""",
    "scripts/held.py": """
import gc, json, logging, sys, typing
class Row(logging.Formatter):
    def default(self): pass
left_open = open("open.txt", "w")
left_open.write("flushed")
exec(sys.argv[1])
""",
    "scripts/children.py": """
import multiprocessing, subprocess, sys
def square(n): return n * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(pool.map(square, [1, 2, 3]))
    subprocess.run([sys.executable, "-m", "scripts.pkg.relative"], check=True)
""",
    "scripts/windows.sh": '\ufeffset -e\r\necho "$1"\r\ncat\r\npython "$(dirname "$0")/pkg/util.py"\r\n'
    "yes | head -1\r\n",
    "scripts/tool": "#!/opt/elsewhere/bin/bash -e\necho home > ~/kept && cat ~/kept && touch /skill/x",
    "scripts/plain": "#!/usr/bin/env python3\nimport os; print(os.getppid())",
    "scripts/absent.rb": "puts 1",
    "assets/greeting.txt": "你好",
    "references/guide.md": "# Guide",
}


@pytest.fixture(scope="module")
def kit(stack):
    tenant = stack.tenant("scripts")
    tenant.published = tenant.release("kit", None, FILES, limits={"timeout_s": 3, "output_mb": 1})
    tenant.run = lambda script, *argv, **more: tenant.call("kit", {"script": script, "argv": list(argv), **more})
    return tenant


def test_python_by_path_with_arguments_stdin_siblings_assets_and_utf8(kit):
    words = ["a b", "$(touch x); `id` > y", "é"]
    envelope = kit.run("./scripts/cli.py", *words, stdin="输入\n")
    assert json.loads(envelope.data["stdout"]) == [words, "输入\n", "你好", 1, 2, 3]
    assert (envelope.data["exit_code"], envelope.data["stderr"], envelope.files) == (0, "", [])
    assert json.loads(kit.run("scripts/cli.py").data["stdout"])[1] == ""


def test_python_as_a_module(kit):
    assert kit.run("scripts/pkg/relative.py").data["stdout"] == "2\n"
    assert kit.run("scripts/pkg/util.py").data["stdout"] == "None\n"
    assert kit.run("scripts.pkg.util").data["stdout"] == "scripts.pkg.util\n"


def test_python_with_no_extension_is_forked_from_the_supervisor_too(kit):
    assert kit.run("scripts/plain").data["stdout"] == "1\n"


def test_child_processes(kit):
    assert kit.run("scripts/children.py").data == {"exit_code": 0, "stdout": "[1, 4, 9]\n2\n", "stderr": ""}


def test_shell_by_extension_or_shebang(kit):
    shell = kit.run("scripts/windows.sh", "$HOME", stdin="in\n")
    assert shell.data == {"exit_code": 0, "stdout": "$HOME\nin\nNone\ny\n", "stderr": ""}
    tool = kit.run("scripts/tool")
    assert (tool.status, tool.data["exit_code"], tool.data["stdout"], tool.files) == ("error", 1, "home\n", [])
    assert "Only the working folder" in tool.error.hint


def test_a_missing_interpreter_is_named_at_publish_and_on_a_call(kit):
    assert any("absent.rb needs ruby" in warning for warning in kit.published.warnings)
    envelope = kit.run("scripts/absent.rb")
    assert (envelope.data["exit_code"], envelope.error.kind) == (127, "fatal")


def test_a_script_ends_as_it_would_under_python(kit):
    envelope = kit.run("scripts/ending.py", "untidy")
    assert envelope.data["stdout"] == "before\nthread\natexit\n"
    assert kit.client().download(envelope.files[0]) == b"flushed"
    assert kit.run("scripts/ending.py", "tidy").data["stdout"] == "before\nthread\natexit"
    assert gzip.decompress(kit.client().download(kit.run("scripts/ending.py", "zipped").files[0])) == b"flushed"
    assert kit.run("scripts/ending.py", "closed").data["stdout"] == "before\nstill here\n"


@pytest.mark.parametrize(
    "how",
    [
        "typing.Optional[Row]",
        "logging.basicConfig(); logging.root.handlers[0].setFormatter(Row())",
        "json.JSONEncoder.default = Row.default",
        "gc.freeze()",
    ],
)
def test_a_file_left_open_is_written_though_a_loaded_module_holds_the_scripts_class(kit, how):
    assert kit.client().download(kit.run("scripts/held.py", how).files[0]) == b"flushed"


@pytest.mark.parametrize(
    ("how", "exit_code", "said"),
    [
        ("sys.exit(3)", 3, "exited with code 3: before"),
        ("sys.exit('no input')", 1, "no input"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("os._exit(137)", 137, "exited with code 137"),
        ("os.abort()", 134, "killed by signal 6"),
        ("hang", 137, "stopped after 3 s"),
    ],
)
def test_a_failure_still_brings_the_exit_code_and_output(kit, how, exit_code, said):
    envelope = kit.run("scripts/ending.py", how)
    assert (envelope.status, envelope.data["exit_code"], envelope.data["stdout"]) == ("error", exit_code, "before\n")
    assert said in envelope.result_summary
    assert "<cell" not in envelope.data["stderr"]


def test_output_that_is_cut_or_binary_is_flagged(kit):
    assert "cut at 1 MB" in kit.run("scripts/ending.py", "flood").warnings[0]
    assert "not UTF-8" in kit.run("scripts/ending.py", "binary").warnings[0]


@pytest.mark.parametrize(
    "script", ["/bin/sh", "scripts/../../bin/sh", "assets/greeting.txt", "os", "scripts/cli.py; id"]
)
def test_script_names_only_a_script_of_the_signed_skill(kit, script):
    envelope = kit.call("kit", {"script": script}, files=[{"path": "os.py", "text": ""}])
    assert (envelope.error.code, envelope.attempts) == ("invalid_args", 0)


def test_an_input_file_cannot_stand_in_for_a_module(kit):
    files = [
        {"path": name, "text": "raise SystemExit(9)"} for name in ("sibling.py", "runpy.py", "scripts/pkg/util.py")
    ]
    for script in ("scripts/cli.py", "scripts/pkg/relative.py"):
        assert kit.call("kit", {"script": script}, files=files).status == "success"


def test_an_agent_reads_instructions_and_references_of_what_it_may_call(kit):
    described = kit.client().describe("kit")
    assert described.instructions == "Instructions."
    assert {file.path for file in described.files} == {"SKILL.md", *FILES}
    assert kit.client().read("kit", "references/guide.md") == b"# Guide"
    for agent, path, said in (
        ("bot", "../etc/passwd", "no file"),
        ("clerk", "references/guide.md", "domain-ownership"),
    ):
        with pytest.raises(SkillcellError, match=said):
            kit.client(agent).read("kit", path)
    assert "references/guide.md" in [event.get("path") for event in kit.events()]


def test_a_functions_code_is_not_for_reading(tenant):
    tenant.publish("private", "def run(): pass", {"references/a.txt": "a", "rates.json": "{}"})
    assert [file.path for file in tenant.client().describe("private").files] == ["SKILL.md", "references/a.txt"]


def test_an_instructions_skill_answers_with_no_cell(tenant):
    text = "\ufeff---\r\ndescription: 写作指南\r\ndomain: orders\r\n---\r\n# 标题\r\n\r\n先读 references。\r\n"
    tenant.release("style", None, {"SKILL.md": text})
    envelope = tenant.call("style")
    assert envelope.data == "# 标题\n\n先读 references。"
    assert [event["type"] for event in tenant.events(call_id=envelope.call_id)] == ["call.accepted", "call.finished"]
    assert not tenant.stack.cells(f"{tenant.name}/style@1.0.0")


def test_a_skills_own_package_wins_over_a_standard_one_with_its_submodules(tenant):
    files = {"json/__init__.py": "", "json/decoder.py": "N = 7", "own.py": "from json.decoder import N; print(N)"}
    tenant.publish("own", None, {f"scripts/{name}": text for name, text in files.items()})
    assert tenant.data("own", {"script": "scripts/own.py"})["stdout"] == "7\n"
