"""Search over 10,000 skills through HTTP, calls while they are indexed, and how soon a new skill is found."""

import itertools
import random
import statistics
import time

from benchmarks.calls import ARGS, LIGHT, SHAPE, right
from benchmarks.catalog import fill
from benchmarks.measure import http_caller, latency, once, print_table
from tests.support.stack import until

SKILLS = 10_000
VERBS = "find create cancel update export approve compare summarise schedule translate"
THINGS = "order invoice parcel contract ticket payment flight meeting employee product refund report loan lease claim"
DETAILS = "customer region date supplier currency status warehouse owner budget priority language category"


def _phrase(draw):
    verb, thing = draw.choice(VERBS.split()), draw.choice(THINGS.split())
    return f"{verb} the {thing} by {' and '.join(draw.sample(DETAILS.split(), 2))}"


def _skills(draw):
    for number in range(SKILLS - 1):
        purpose = f"{_phrase(draw).capitalize()} in system {number}."
        yield {"name": f"skill-{number}", "description": purpose, "when_to_use": f"The user wants to {_phrase(draw)}."}


def run(stack):
    tenant, draw = stack.tenant("search"), random.Random(0)
    tenant.publish("add", LIGHT, **SHAPE)
    client = tenant.client()
    assert client.search("add").method == "hybrid", "Run `skillcell model fetch` first."

    def calls():
        call = http_caller(client, "add", ARGS, right)
        latency(call, 100)
        return latency(call, 1000)

    timings = {"a call, before": calls()}

    fill(tenant, _skills(draw))
    started = time.monotonic()
    first_ms = once(lambda: client.search("add"))
    timings["a call, while skills are embedded"] = calls()
    assert client.search("add").method == "lexical"
    until(lambda: time.sleep(1) or client.search("add").method == "hybrid", 1800)
    embedded_s = time.monotonic() - started

    def search():
        found = client.search(f"Could you please {_phrase(draw)} for me before Friday?")
        assert (len(found.skills), found.total, found.method) == (10, SKILLS, "hybrid")

    timings[f"a search of {SKILLS:,} skills"] = latency(search, 500)
    timings["a call, after"] = calls()
    print_table(("search", "median ms", "p99 ms"), [(title, t.median_ms, t.p99_ms) for title, t in timings.items()])

    def found_ms(animal, action):
        name = tenant.publish(f"{action}-{animal}", description=f"{action.capitalize()} the zoo's {animal}.").name
        return once(lambda: until(lambda: client.search(f"please {action} our {animal}").skills[0].name == name))

    waits = list(
        itertools.starmap(found_ms, itertools.product(("zebras", "otters", "owls"), ("feed", "weigh", "wash")))
    )
    rows = [
        ("a new skill comes first, median of 9, ms", statistics.median(waits)),
        ("the slowest of those, ms", max(waits)),
        (f"the first search after {SKILLS:,} arrive at once, s", first_ms / 1000),
        ("all of them embedded, s", embedded_s),
    ]
    print_table(("indexing", "time"), rows)
