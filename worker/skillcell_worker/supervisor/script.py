"""Runs a skill's script: a Python script in this process, as `python` would, and any other by exec."""

import _signal  # type: ignore[import-not-found]
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from .finalise import Sentinel, exit_script
from .setup import Setup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Exit codes, as a shell gives them.
_NOT_FOUND, _INTERRUPTED = 127, 130


def run(setup: Setup, args: "dict[str, Any]", has_packages: bool) -> None:
    name = args["script"]
    argv = args.get("argv", [])
    # The words that come before the script's path. For Python there are none, or only `-m`.
    command = setup.scripts[name]
    if args.get("stdin"):
        with open(os.memfd_create("stdin"), "wb") as text:
            text.write(args["stdin"].encode())
            text.seek(0)
            os.dup2(text.fileno(), 0)
    if command in ([], ["-m"]):
        as_module = name.endswith(".py") and bool(command or args.get("module"))
        sentinel = Sentinel()
        status = _run_python(setup, name, argv, as_module)
        exit_script(sentinel, status, has_packages)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)  # Python ignores these, and a program would inherit that.
    try:
        os.execvp(command[0], [*command, f"{setup.skill_dir}/{name}", *argv])
    except OSError as error:
        os.write(2, f"{command[0]} cannot be started: {error.strerror}\n".encode())
        os._exit(_NOT_FOUND)


def _run_python(setup: Setup, name: str, argv: list[str], as_module: bool) -> int:
    path = f"{setup.skill_dir}/{name}"
    if not as_module:
        sys.path.insert(0, os.path.dirname(path))
    forget_shadowed(setup)
    sys.argv = [path, *argv]
    # What it has printed must come back even if it is killed.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    main = sys.modules["__main__"] = ModuleType("__main__")
    try:
        if as_module:
            __import__("runpy")._run_module_as_main(name.removesuffix(".py").replace("/", "."))
        else:
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=sys.modules["builtins"])
            exec(loader.get_code("__main__") or "", vars(main))
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return (exit.code or 0) & 0xFF
        print(exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        if error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next  # The first frame is this function's.
        sys.excepthook(type(error), error, error.__traceback__)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def forget_shadowed(setup: Setup) -> None:
    """A skill's own `calendar.py` must win over a standard module that happens to be loaded."""
    for name in setup.shadows:
        if os.path.isfile(f"{sys.path[0]}/{name}.py") or os.path.isfile(f"{sys.path[0]}/{name}/__init__.py"):
            for loaded in [one for one in sys.modules if one.partition(".")[0] == name]:
                del sys.modules[loaded]
