"""Runs work in helper processes, when even in a thread it would hold the interpreter's lock for too long."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from multiprocessing import Pipe
from typing import Any, TypeVar, TypeVarTuple

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.dispatcher.work.budget import CpuBudget
from skillcell.dispatcher.work.turns import Places, Turns

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_PLACES = Places(
    total=limits.HELPERS, reserved_for_tenants=limits.HELPERS - 2, per_tenant=2, reserved_for_agents=1, per_agent=1
)
# The dispatcher's environment may hold its keys, so a helper gets only what Python needs to start.
_PASSED_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME")
_SMALLER = "Send less at once, pass large data as a file, or have the skill's schema made simpler."


class _Helper:
    """One process, and the connection to it. Its methods block."""

    def __init__(self, cpu_s: float, memory_bytes: int) -> None:
        self._cpu_s, self._memory_bytes = cpu_s, memory_bytes
        self._connection, theirs = Pipe()
        arguments = map(str, (theirs.fileno(), cpu_s, memory_bytes))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "skillcell.dispatcher.work.helper", *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ},
                start_new_session=True,
            )
        self.last_cpu_s = 0.0

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        started = time.monotonic()
        try:
            self._connection.send_bytes(pickle.dumps((function, arguments)))
            if not self._connection.poll(limits.HELPER_WAIT_S):
                raise TimeoutError
            outcome, value, self.last_cpu_s, retire = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError) as error:
            self.last_cpu_s = min(time.monotonic() - started, self._cpu_s)
            self.stop()
            raise self._why_it_ended() from error
        if retire:
            self.stop()
        if outcome == "refused":
            raise SkillcellError.of(value)
        if outcome == "failed":
            raise RuntimeError(f"{function.__name__} failed in a helper process:\n{value}")
        return value

    def _why_it_ended(self) -> SkillcellError:
        ended_by = -self._process.returncode
        if ended_by == signal.SIGPROF:
            message = f"Checking this takes more than {self._cpu_s:g} s of CPU time (rule check-time)."
            return SkillcellError("too_large", message, _SMALLER, rule="check-time")
        if ended_by == signal.SIGABRT:
            message = f"Checking this takes more than {self._memory_bytes // limits.MB} MB (rule check-memory)."
            return SkillcellError("too_large", message, _SMALLER, rule="check-memory")
        message = f"The process that checked this ended without an answer (status {self._process.returncode})."
        return SkillcellError("unavailable", message, "Try again.", retry_after_s=1)

    def kill(self) -> None:
        self._process.kill()

    def stop(self) -> None:
        # Leaving the block closes the pipe and waits for the process.
        with self._process, self._connection:
            self.kill()


class HelperProcesses:
    """A few processes of low priority. Each is started when it is first needed, and none has a key.

    The function must be importable by its name. Give it bytes and have it return bytes: all that crosses is pickled,
    and so is built in the dispatcher too. Past the limit on its CPU time or memory, it is refused as `too_large`.
    """

    def __init__(self, cpu_s: float = limits.HELPER_CPU_S, memory_bytes: int = limits.HELPER_BYTES) -> None:
        self._cpu_s, self._memory_bytes = cpu_s, memory_bytes
        half_the_cores = max((os.cpu_count() or 1) / 2, 1)
        self._turns = Turns(_PLACES, CpuBudget(half_the_cores, limits.HELPER_CPU_BURST_S))
        self._executor = ThreadPoolExecutor(_PLACES.total, "helper")
        self._idle: list[_Helper] = []
        self._busy: set[_Helper] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()
        try:
            yield
        finally:
            for helper in list(self._busy):
                helper.kill()
            while self._idle:
                self._idle.pop().stop()

    async def run(
        self, tenant: str, agent: str, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Wait for the agent's turn, call `function` in a helper, and charge the agent the CPU time that it took."""
        cpu_s = 0.0

        def call() -> Result:
            nonlocal cpu_s
            helper = self._take()
            self._busy.add(helper)
            try:
                result: Result = helper.call(function, arguments)
                return result
            finally:
                cpu_s = helper.last_cpu_s
                self._busy.remove(helper)
                if helper.alive:
                    self._idle.append(helper)

        return await self._turns.run(tenant, agent, self._executor, call, lambda: cpu_s)

    def run_from_thread(
        self, tenant: str, agent: str, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if threading.current_thread() is self._loop_thread:
            raise RuntimeError("The event loop would wait for itself.")
        return asyncio.run_coroutine_threadsafe(self.run(tenant, agent, function, *arguments), self._loop).result()

    def _take(self) -> _Helper:
        with suppress(IndexError):
            while not (helper := self._idle.pop()).alive:
                helper.stop()
            return helper
        return _Helper(self._cpu_s, self._memory_bytes)
