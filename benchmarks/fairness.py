"""How long one tenant's quick calls wait while another keeps 1,000 slow calls queued."""

import random
import statistics
import time

from benchmarks.measure import once, print_table
from tests.support import probe

SLOW_S = 1


def run(stack):
    hog, guest = stack.tenant("hog"), stack.tenant("guest")
    for tenant in (hog, guest):
        tenant.publish("work", probe.CODE)
        tenant.data("work")
    ids = [hog.call("work", {"sleep": SLOW_S}, wait_s=0).call_id for _ in range(1400)]
    slow_ms = statistics.median(hog.client().wait(call_id).execution_time_ms for call_id in ids[:16])
    rows, chance = [], random.Random(1)
    for title, pause in (("back to back", 0), ("at random moments", SLOW_S)):
        waits = [(time.sleep(pause * chance.random()), once(lambda: guest.data("work")))[1] for _ in range(20)]
        rows.append((title, *(f"{wait / slow_ms:.2f}" for wait in (statistics.median(waits), max(waits)))))
    left = sum(hog.client().cancel(call_id).attempts == 0 for call_id in ids[::-1])
    print_table(("quick calls, as a share of one slow call", "median", "longest"), rows)
    print(f"\n{left} slow calls were still queued at the end.")
