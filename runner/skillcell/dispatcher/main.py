"""The dispatcher's entry point: `skillcell-dispatcher STATE_FOLDER`."""

import asyncio
import gc
import logging
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn

from skillcell import limits
from skillcell.core.entrypoint import run_service
from skillcell.core.redis_store import connection
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.http.app import create_app
from skillcell.dispatcher.http.connections import (
    GuardedProtocol,
    OpenConnections,
    allow_most_connections,
    is_worth_logging,
)
from skillcell.dispatcher.services import Services


def serve(state: Path) -> None:
    most_connections = allow_most_connections()
    open_connections = OpenConnections(most_connections)
    services = Services(DispatcherSettings.load(state), most_connections)
    with connection.redis_errors():
        access.bootstrap(services.writer, services.settings)

    class Protocol(GuardedProtocol):
        def __init__(self, **arguments: Any) -> None:
            super().__init__(open_connections, **arguments)

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            deadlines = asyncio.create_task(open_connections.tick_forever())
            await super().main_loop()
            deadlines.cancel()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # Requests that wait for a result are answered now, or they would hold up the shutdown.
            services.submitter.wake_all()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        create_app(services),
        host=services.settings.host,
        port=services.settings.port,
        loop="uvloop",
        http=Protocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=limits.IDLE_CONNECTION_S,
        timeout_graceful_shutdown=5,
    )
    logging.getLogger("uvicorn.error").addFilter(is_worth_logging)
    # While a background thread holds the interpreter's lock, calls wait. By default it could hold it for 5 ms.
    sys.setswitchinterval(0.0005)
    # What exists now lives as long as the process, so the garbage collector need not scan it again.
    gc.freeze()
    Server(config).run()


def main() -> None:
    run_service(serve)


if __name__ == "__main__":
    main()
