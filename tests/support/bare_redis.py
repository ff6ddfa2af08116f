"""A Redis on which no dispatcher or worker acts, for tests that drive its scripts by hand."""

from contextlib import contextmanager, suppress

import redis

from skillcell.home import Home
from skillcell.local.engine import connect, prepare
from skillcell.local.services import ContainerService
from tests.support.stack import free_port, until


@contextmanager
def bare_redis(folder):
    """Start the stack's own Redis image with nothing stored, and give the arguments that connect to it."""
    home, port = Home(folder), free_port()
    home.redis.mkdir()
    (home.redis / "redis.conf").write_text('save ""\nprotected-mode no\n')
    address = {"host": "127.0.0.1", "port": port, "protocol": 2}

    def answers():
        with suppress(redis.ConnectionError), redis.Redis(**address) as connection:
            return connection.ping()

    engine = connect()
    server = ContainerService("redis", engine, home, prepare(engine, print)["redis"], port)
    try:
        server.start()
        until(answers)
        yield address
    finally:
        server.stop()
