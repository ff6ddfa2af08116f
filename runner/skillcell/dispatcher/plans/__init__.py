"""Plans: steps that refer to each other's results. A composite skill is a plan that was published.

Invariants:
- A plan is checked whole before any step runs, and its versions are pinned then.
- Each step is an ordinary call through `Dispatcher.call`, with the caller's own credentials and rights.
- A plan is a record in the queue that a dispatcher leases in the place of a worker. It holds no worker's slot.
- Each step's call id is drawn when the plan is accepted, so whoever resumes a plan never sends a step twice.
- A step's result is kept by its own call. A plan saves only how the step ended, and caches the result as JSON.
- Whatever grows with a plan is done in its agent's own turn (`shares.py`), and nothing else waits for it.

Start with `planner.py` (accepting a plan), then `driver.py` (leasing it) and `running.py` (sending its steps).
"""
