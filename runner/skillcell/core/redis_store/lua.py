"""Lua scripts that take named arguments and give typed replies.

A script's arguments are a dataclass, which its source reads as `args.NAME`. None and empty bytes are nil there.
A reply with several parts is a NamedTuple, which the source builds by name: `return Claimed{job = job, ...}`.
The source also sees each constant of `keys`. Redis passes values by position, but both sides of that are generated
here from the one Python definition, so nobody counts positions.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, get_args, get_type_hints

import redis
import redis.asyncio
from pydantic import TypeAdapter
from pydantic_core import to_json
from redis.commands import core

from skillcell.core.redis_store import keys

Arguments = TypeVar("Arguments")
Reply = TypeVar("Reply")

# Redis refuses a script with no flags when it is full. Only a script that takes on new work should be refused.
_REFUSED_WHEN_FULL, _RUNS_WHEN_FULL = "#!lua", "#!lua flags=allow-oom"
# Without this flag a script counts as a write, which Redis may refuse while it lacks replicas.
_ONLY_READS = "#!lua flags=no-writes"


@dataclasses.dataclass(frozen=True)
class NoArguments:
    """The arguments of a script that takes none."""


class Script(Generic[Arguments, Reply]):
    """One atomic operation in Redis. A command is sent again after a lost connection, so it must be safe to repeat."""

    def __init__(
        self,
        source: str,
        arguments: type[Arguments],
        reply: Any,
        *,
        refused_when_full: bool = False,
        only_reads: bool = False,
    ) -> None:
        types = get_type_hints(arguments)
        if mismatched := set(re.findall(r"\bargs\.(\w+)", source)) ^ set(types):
            raise TypeError(f"{arguments.__name__} and its script do not agree on {', '.join(sorted(mismatched))}")
        # JSON cannot carry bytes, so they follow it as arguments of their own. One list of them may come last.
        self._binary = [name for name, type in types.items() if type in (bytes, bytes | None)]
        self._binary_list = next((name for name, type in types.items() if type == list[bytes]), None)
        self._plain = [name for name in types if name not in (*self._binary, self._binary_list)]
        self._reply: TypeAdapter[Reply] = TypeAdapter(reply)
        flags = _REFUSED_WHEN_FULL if refused_when_full else _RUNS_WHEN_FULL
        if only_reads:
            flags = _ONLY_READS
        lines = [flags, *_key_constants(source), *self._argument_readers(), *_reply_builders(reply), source]
        text = "\n".join(lines).encode()
        # Given bytes, redis-py needs no client until the script runs.
        self._sync = core.Script(None, text)  # type: ignore[arg-type]
        self._async = core.AsyncScript(None, text)  # type: ignore[arg-type]

    def _argument_readers(self) -> Iterator[str]:
        yield "local args = cjson.decode(ARGV[1])"
        for position, name in enumerate(self._binary, 2):
            yield f"if ARGV[{position}] ~= '' then args.{name} = ARGV[{position}] end"
        if self._binary_list:
            yield f"args.{self._binary_list} = {{}}"
            yield f"for i = {len(self._binary) + 2}, #ARGV do table.insert(args.{self._binary_list}, ARGV[i]) end"

    def _encode(self, arguments: Arguments) -> list[bytes]:
        given = vars(arguments)
        plain = {name: given[name] for name in self._plain if given[name] is not None}
        encoded = [to_json(plain), *(given[name] or b"" for name in self._binary)]
        if self._binary_list:
            encoded += given[self._binary_list]
        return encoded

    def run(self, connection: redis.Redis, arguments: Arguments) -> Reply:
        return self.read_reply(self.send(connection, arguments))

    async def run_async(self, connection: redis.asyncio.Redis, arguments: Arguments) -> Reply:
        return self.read_reply(await self.send_async(connection, arguments))

    def send(self, connection: redis.Redis, arguments: Arguments) -> Any:
        """Run the script or add it to a pipeline. `read_reply` gives the result its type."""
        return self._sync(args=self._encode(arguments), client=connection)

    async def send_async(self, connection: redis.asyncio.Redis, arguments: Arguments) -> Any:
        return await self._async(args=self._encode(arguments), client=connection)

    def read_reply(self, raw: Any) -> Reply:
        return self._reply.validate_python(raw)


def _key_constants(source: str) -> Iterator[str]:
    for name, value in vars(keys).items():
        if name.isupper() and re.search(rf"\b{name}\b", source):
            yield f"local {name} = '{value}'"


def _reply_builders(reply: Any) -> Iterator[str]:
    """A Lua function for each NamedTuple in a reply's type, which puts named values in the tuple's order."""
    inner = get_args(reply)
    if isinstance(reply, type) and issubclass(reply, tuple):
        fields = get_type_hints(reply)
        inner = tuple(fields.values())
        # Redis ends a list at the first nil, and turns false into its own nil.
        values = [f"r.{name} and 1 or 0" if type is bool else f"r.{name} or false" for name, type in fields.items()]
        yield f"local function {reply.__name__}(r) return {{{', '.join(values)}}} end"
    for part in inner:
        yield from _reply_builders(part)
