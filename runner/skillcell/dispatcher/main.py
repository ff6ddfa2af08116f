"""`skillcell-dispatcher STATE_FOLDER`"""

import gc
import socket
import sys
from pathlib import Path

import uvicorn

from skillcell.core.entrypoint import run_service
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.http.app import create_app
from skillcell.dispatcher.services import Services


def serve(state: Path) -> None:
    parts = Services(DispatcherSettings.load(state))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            parts.submitter.wake_all()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        create_app(parts),
        host=parts.settings.host,
        port=parts.settings.port,
        loop="uvloop",
        http="httptools",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    # The appender's thread must hand the interpreter back quickly.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    Server(config).run()


def main() -> None:
    run_service(serve)


if __name__ == "__main__":
    main()
