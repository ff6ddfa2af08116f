"""The threads that wait for calls and run them. A slot that is not in use is only a number."""

import threading
from collections.abc import Callable

import structlog

# A thread that has had nothing to do for this long ends.
_SPARE_S = 10
# Another thread is called in only when fewer than this listen, so that a lone caller's calls wake nobody.
_FEW_LISTENERS = 2

log = structlog.get_logger()


class Slots:
    """Runs up to `size` calls at once, in the pattern of leader and followers.

    A few threads listen, by calling `pop`. The one that gets a call runs it itself, and if too few are left it first
    wakes a spare thread or starts one. `listeners` says how many may listen now.
    """

    def __init__(
        self, size: int, pop: Callable[[], str | None], execute: Callable[[str], None], listeners: Callable[[], int]
    ) -> None:
        self._size = size
        self._pop = pop
        self._execute = execute
        self._listeners = listeners
        self.busy = 0
        self._listening = 0
        self._spare = 0
        self._draining = False
        lock = threading.Lock()
        self._needed = threading.Condition(lock)
        self._ended = threading.Condition(lock)

    def replenish(self) -> None:
        """Add a listener if one is missing. Call this at the start, and whenever `listeners` may have grown."""
        with self._needed:
            self._call_in()

    def drain(self) -> None:
        """Take no more calls, and wait for those that are running."""
        with self._ended:
            self._draining = True
            self._needed.notify_all()
            self._ended.wait_for(lambda: not (self.busy or self._listening))

    def _may_listen(self) -> bool:
        return not self._draining and self._listening < min(self._listeners(), self._size - self.busy)

    def _call_in(self) -> None:
        if self._listening >= _FEW_LISTENERS or not self._may_listen():
            return
        if self._spare:
            self._needed.notify()
            return
        try:
            threading.Thread(target=self._serve, name="slot", daemon=True).start()
        except RuntimeError as error:
            log.warning("cannot start a thread", reason=str(error))
        else:
            self._listening += 1

    def _serve(self) -> None:
        while True:
            call_id = self._listen()
            if call_id is not None:
                try:
                    self._execute(call_id)
                except Exception:
                    # Its lease will run out, and the reaper will then end it or queue it again.
                    log.exception("a call was abandoned", call_id=call_id)
            with self._needed:
                if call_id is None:
                    self._listening -= 1
                else:
                    self.busy -= 1
                if not self._await_turn():
                    self._ended.notify()
                    return
                self._listening += 1

    def _listen(self) -> str | None:
        try:
            call_id = self._pop()
        except Exception:
            log.exception("cannot take a job")
            return None
        if call_id is not None:
            with self._needed:
                self._listening -= 1
                self.busy += 1
                self._call_in()
        return call_id

    def _await_turn(self) -> bool:
        """Wait as a spare thread until this one may listen. False if it should end instead."""
        self._spare += 1
        self._needed.wait_for(lambda: self._draining or self._may_listen(), _SPARE_S)
        self._spare -= 1
        return self._may_listen()
