"""Work that is done once in PID 1, so that no call repeats it. None of it runs the skill's code."""

import os
import site
import sys
from types import CodeType, ModuleType

from .setup import Setup

# Standard modules that must not be preloaded, because importing them has side effects.
_SIDE_EFFECTS = {"antigravity", "idlelib", "test", "this", "turtledemo", "__main__", "__hello__", "__phello__"}


class Preloaded:
    """Imports what every call will need, and keeps what a call's process must know of that."""

    def __init__(self, setup: Setup) -> None:
        site.setquit()
        self.library = _install_library(setup.library)
        _import_all(setup.imports, set(sys.stdlib_module_names) - _SIDE_EFFECTS)

        folders = [folder for folder in (setup.packages_dir, *site.getsitepackages()) if os.path.isdir(folder)]
        self.has_packages = _uses_packages(setup)
        if self.has_packages:
            __import__("json")  # Most packages import it, and with it `re`.
        sys.path += folders
        # `.pth` files can run code, so they are left to the fork.
        self.pth_folders = [f for f in folders if any(name.endswith(".pth") for name in os.listdir(f))]
        for name in setup.preload:
            __import__(name)
        _import_all(setup.imports, {name.partition(".")[0] for name in setup.preload})

        if argparse := sys.modules.get("argparse"):
            _warm_up(argparse)
        if ["-m"] in setup.scripts.values():
            __import__("runpy")
        # A function's compiled run.py, or the error from compiling it. None for a skill of scripts.
        self.code = None if setup.runs_command else _compile(f"{setup.skill_dir}/run.py")
        # Whether the skill may start another Python that imports `skillcell.skill`.
        self.starts_pythons = "skillcell.skill" in setup.imports and any(
            name.startswith(("multiprocessing", "concurrent", "subprocess")) for name in setup.imports
        )


def _uses_packages(setup: Setup) -> bool:
    """Whether the skill has packages of its own, or imports any from its base image."""
    if os.path.isdir(setup.packages_dir):
        return True
    modules = [entry.partition(":")[0] for entry in setup.imports] + setup.preload
    return any(module.partition(".")[0] not in (*sys.stdlib_module_names, "skillcell") for module in modules)


def _warm_up(argparse: ModuleType) -> None:
    """Most scripts use argparse, which imports several modules and compiles its patterns on first use."""
    parser = argparse.ArgumentParser(prog="")
    parser.add_argument("first")
    parser.add_argument("--second")
    parser.parse_args(["1", "--second", "2"])


def _install_library(source: str) -> ModuleType:
    package, library = ModuleType("skillcell"), ModuleType("skillcell.skill")
    exec(compile(source, "<skillcell.skill>", "exec"), vars(library))
    vars(package).update(__path__=[], skill=library)
    sys.modules.update({"skillcell": package, "skillcell.skill": library})
    return library


def _import_all(imports: list[str], packages: set[str]) -> None:
    for entry in imports:
        module, _, name = entry.partition(":")
        if module.partition(".")[0] in packages and "__main__" not in entry:
            try:
                __import__(module, fromlist=[name] if name else [])
            except Exception:
                continue  # The skill meets the same error at its own import, and may expect it.


def _compile(path: str) -> CodeType | Exception:
    try:
        with open(path, "rb") as file:
            return compile(file.read(), path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        return error
