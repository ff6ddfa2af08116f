"""Where a skill's connections arrive, on the cell's own loopback: the proxy's port, and each declared host's."""

import _socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Listeners:
    """The listening sockets. The worker knows each by its position in `Setup.listeners`."""

    def __init__(self, addresses: "list[tuple[str, int]]") -> None:
        self.by_fd: dict[int, tuple[int, Any]] = {}
        for number, (address, port) in enumerate(addresses):
            listener = _socket.socket()
            listener.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            listener.bind((address, port))
            listener.listen(128)
            listener.setblocking(False)
            self.by_fd[listener.fileno()] = number, listener

    def accept(self, fd: int) -> "Any":
        """The next connection that waits at a listener, or None."""
        _, listener = self.by_fd[fd]
        while True:
            try:
                return _socket.socket(fileno=listener._accept()[0])
            except BlockingIOError:
                return None
            except ConnectionAbortedError:
                continue
