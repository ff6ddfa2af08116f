"""One skill that does what its arguments say, for tests of the queue."""

CODE = """
import os, time
from skillcell.skill import SkillError

def run(args, ctx):
    began = time.time()
    time.sleep(args.get("sleep", 0))
    if began < args.get("until", float("inf")):
        if "error" in args:
            raise SkillError("It failed.", **args["error"])
        if "raise" in args:
            raise eval(args["raise"])
    return {"began": began, "ended": time.time(), "run": os.urandom(8).hex(), "echo": args.get("echo")}
"""


def most_at_once(envelopes):
    edges = sorted([(one.data["began"], 1) for one in envelopes] + [(one.data["ended"], -1) for one in envelopes])
    return max(sum(step for _, step in edges[:count]) for count in range(len(edges)))


def final_events(tenant, call_id):
    return [event for event in tenant.events(call_id=call_id) if event["type"] == "call.finished"]
