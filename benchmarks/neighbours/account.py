"""A tenant that lasts for one row."""

import itertools
from functools import cached_property

from benchmarks.neighbours import wire

_AGENTS = 120
_numbers = itertools.count()


class Account:
    """Hands out a tenant's agents and skills. Its name is new each time, since a removed tenant's cannot be reused."""

    def __init__(self, stack):
        self.url, self.name = stack.url, f"tenant-{next(_numbers)}"
        agents = {f"agent-{number}": {"domains": ["orders"]} for number in range(_AGENTS)}
        self.policy = {"tenant": self.name, "agents": agents, "domains": {"orders": {}}}
        self.tenant = stack.tenant(self.name, agents=agents, domains=self.policy["domains"])
        self._operator = stack.home.token.read_text().strip()
        self._unused = iter(agents)
        self._published = set()
        # What it was allowed or refused while a row was set up.
        self.notes = []

    @cached_property
    def admin(self):
        return self.tenant.token("admin", "admin")["token"]

    def new_token(self):
        return self.tenant.token(next(self._unused))

    def new_agent(self):
        return self.new_token()["token"]

    def publish(self, name, code, **settings):
        if name not in self._published:
            self.tenant.publish(name, code, **settings)
            self._published.add(name)
        return name

    def ask(self, request):
        """For setting a row up, when a refusal is a fault of the benchmark."""
        answer = wire.ask_once(self.url, request)
        assert answer.outcome == wire.ACCEPTED, answer.body[:1000]
        return answer.json()

    def remove(self, timeout_s):
        """Cancels its waiting calls. Returns whether none is open any more, and can be repeated until then."""
        for action in ("suspend", "remove"):
            request = wire.request("POST", f"/v1/admin/tenants/{self.name}/{action}", self._operator)
            answer = wire.ask_once(self.url, request, timeout_s)
        return answer.json().get("open_calls") == 0
