"""The greedy tenants' skills."""

_WORK = """
import os, time

def run(args, ctx):
    time.sleep(args.get("sleep", 0))
    if "burn" in args:
        for _ in range(args["forks"]):
            if os.fork() == 0:
                break
        end = time.monotonic() + args["burn"]
        while time.monotonic() < end:
            pass
    return {"text": "x" * args.get("bytes", 0)}
"""
# Longer than any row. Such calls are cancelled afterwards.
LONG_S = 100
SLEEP = {"sleep": LONG_S}
BURN = {"burn": LONG_S, "forks": 3}


def work(account, name="work", **limits):
    """Publishes a skill that sleeps, burns CPU or returns bytes, as its arguments say. Returns its name."""
    return account.publish(name, _WORK, limits={"timeout_s": 900} | limits)


def taking_rows(account, name, row):
    """Publishes a skill whose argument `rows` is a list of values with this schema. Returns its name."""
    parameters = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}}
    return account.publish(name, _WORK, parameters=parameters)
