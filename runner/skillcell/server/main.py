"""`skillcell-dispatcher STATE_FOLDER`"""

import gc
import socket
import sys
from pathlib import Path

import uvicorn

from skillcell import logs
from skillcell.server.app import create_app
from skillcell.server.parts import Parts
from skillcell.settings import DispatcherSettings


def serve(state: Path) -> None:
    parts = Parts(DispatcherSettings.load(state))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            parts.desk.wake_all()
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
    # The sealer's thread must hand the interpreter back quickly.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    Server(config).run()


def main() -> None:
    logs.run_service(serve)


if __name__ == "__main__":
    main()
