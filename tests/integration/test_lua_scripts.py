"""Arguments reach a Lua script by name, and its reply comes back typed."""

import asyncio
from dataclasses import dataclass, field, make_dataclass
from typing import NamedTuple

import pydantic
import pytest
import redis
import redis.asyncio

from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments, Script


@pytest.fixture
def connection(address):
    with redis.Redis(**address) as connection:
        yield connection


def run_with(connection, source, type, value, reply):
    """Run a script whose one argument is `args.value`."""
    arguments = make_dataclass("OneValue", [("value", type)])
    return Script(source, arguments, reply).run(connection, arguments(value))


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (str, ""),
        (str, "Zoë 注文 🧾"),
        (str, "before\0after"),
        (str, "\"'\\\n]] return 1 --"),
        (bytes, bytes(range(256))),
        (bytes | None, b"\0"),
        (int, 0),
        (int, -1),
        # Lua's numbers are doubles, so this is the largest that is exact.
        (int, 2**53),
        (list[str], ["a", "", "é"]),
        (list[bytes], []),
        (list[bytes], [b"\xff", b"", b"\0"]),
        (list[tuple[str, int]], [("a", 1), ("b", 2)]),
    ],
)
def test_a_value_comes_back_as_it_was_sent(connection, type, value):
    assert run_with(connection, "return args.value", type, value, type) == value


@pytest.mark.parametrize(
    ("type", "value", "seen"),
    [
        (str | None, None, "nil nil"),
        (int | None, None, "nil nil"),
        (bytes | None, None, "nil nil"),
        (bytes, b"", "nil nil"),
        (str | None, "", "string "),
        (int | None, 0, "number 0"),
        (bool, False, "boolean false"),
        (bool, True, "boolean true"),
        (float, 0.25, "number 0.25"),
    ],
)
def test_only_none_and_empty_bytes_are_nil(connection, type, value, seen):
    assert run_with(connection, "return type(args.value) .. ' ' .. tostring(args.value)", type, value, str) == seen


def test_a_time_in_milliseconds_is_stored_with_all_its_digits(connection):
    source = "redis.call('SET', 'time', args.value) return redis.call('GET', 'time')"
    assert run_with(connection, source, int, 1_799_064_412_345, bytes) == b"1799064412345"


@dataclass
class Quota:
    name: str
    size: int


@dataclass
class Mixed:
    many: list[bytes] = field(default_factory=list)
    first: bytes | None = None
    text: str | None = None
    second: bytes | None = None
    quota: Quota | None = None


MIXED = Script(
    "return {args.first or '-', args.text or '-', args.second or '-', args.quota and args.quota.name or '-',"
    " table.concat(args.many, ',')}",
    Mixed,
    list[str],
)


def test_an_absent_argument_does_not_shift_the_others(connection):
    assert MIXED.run(connection, Mixed([b"x", b"y"], b"1", "t", b"2", Quota("q", 1))) == ["1", "t", "2", "q", "x,y"]
    assert MIXED.run(connection, Mixed(many=[b"x"], second=b"2")) == ["-", "-", "2", "-", "x"]
    assert MIXED.run(connection, Mixed()) == ["-", "-", "-", "-", ""]


def test_a_script_runs_in_a_pipeline_and_asynchronously_on_a_redis_that_has_forgotten_it(connection, address):
    async def run_async():
        async with redis.asyncio.Redis(**address) as other:
            return await MIXED.run_async(other, Mixed(text="t"))

    connection.script_flush()
    assert asyncio.run(run_async())[1] == "t"
    connection.script_flush()
    pipeline = connection.pipeline()
    MIXED.send(pipeline, Mixed(text="t"))
    assert MIXED.read_reply(pipeline.execute()[0])[1] == "t"


class Item(NamedTuple):
    name: bytes | None
    flag: bool
    count: int | None


class Basket(NamedTuple):
    items: list[Item]
    best: Item | None
    label: str


def test_a_nested_reply_is_built_by_name_and_a_missing_part_does_not_cut_it_short(connection):
    source = "return Basket{label = 'é', items = {Item{count = 0}, Item{flag = 'any value', name = 'a'}}}"
    basket = Script(source, NoArguments, Basket | None).run(connection, NoArguments())
    assert basket == Basket(items=[Item(None, False, 0), Item(b"a", True, None)], best=None, label="é")
    assert basket.items[1].flag is True
    assert Script("return nil", NoArguments, Basket | None).run(connection, NoArguments()) is None


def test_a_reply_of_another_type_is_an_error(connection):
    with pytest.raises(pydantic.ValidationError):
        Script("return Basket{items = {}}", NoArguments, Basket).run(connection, NoArguments())


def test_a_script_sees_the_names_of_keys(connection):
    script = Script("return {LANE_PREFIX, LANES_PREFIX}", NoArguments, list[str])
    assert script.run(connection, NoArguments()) == [keys.LANE_PREFIX, keys.LANES_PREFIX]


@pytest.mark.parametrize(
    ("source", "named"),
    [("return args.name", "size"), ("return {args.name, args.size, args.colour}", "colour")],
    ids=["an argument that is never read", "a name that is no argument"],
)
def test_a_script_that_disagrees_with_its_arguments_is_refused(source, named):
    with pytest.raises(TypeError, match=f"Quota and its script do not agree on {named}$"):
        Script(source, Quota, int)


def test_a_full_redis_refuses_only_the_scripts_that_ask_for_that(connection):
    source = "return redis.call('INCR', 'written-when-full')"
    connection.config_set("maxmemory", 1)
    try:
        with pytest.raises(redis.OutOfMemoryError):
            Script(source, NoArguments, int, refused_when_full=True).run(connection, NoArguments())
        assert Script(source, NoArguments, int).run(connection, NoArguments()) == 1
    finally:
        connection.config_set("maxmemory", 0)
