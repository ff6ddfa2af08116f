"""The Lua scripts that change call records. Each is one atomic, durable write."""

from importlib.resources import files

QUEUE = "skillcell"


def source(name: str) -> str:
    folder = files("skillcell.core.queue") / "lua"
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    return "\n".join((flags, (folder / "common.lua").read_text("utf-8"), body))


def record_key(call_id: str) -> str:
    return f"sc:call:{call_id}"
