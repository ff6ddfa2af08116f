"""Connections to Redis, and the settings that it must have."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ExponentialWithJitterBackoff
from redis.retry import Retry

from skillcell.contract import SkillcellError
from skillcell.settings import ServiceSettings

_BACKOFF = ExponentialWithJitterBackoff(base=0.05, cap=1)
_RETRIES = 4
_REQUIRED = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


def _options(settings: ServiceSettings) -> dict[str, Any]:
    password = settings.redis_password and settings.redis_password.get_secret_value()
    return {"password": password, "protocol": 2, "socket_timeout": 10, "socket_connect_timeout": 3}


def connect(settings: ServiceSettings) -> redis.Redis:
    """Commands are sent again after a lost connection, so every script is safe to repeat."""
    url = settings.redis_url.get_secret_value()
    return redis.Redis.from_url(url, retry=Retry(_BACKOFF, _RETRIES), max_connections=4096, **_options(settings))


def connect_async(settings: ServiceSettings) -> redis.asyncio.Redis:
    url, retry = settings.redis_url.get_secret_value(), AsyncRetry(_BACKOFF, _RETRIES)
    pool = redis.asyncio.BlockingConnectionPool.from_url(url, retry=retry, max_connections=32, **_options(settings))
    return redis.asyncio.Redis(connection_pool=pool)


def unavailable(error: redis.RedisError) -> SkillcellError:
    return SkillcellError("unavailable", f"Redis is not available: {error}", "Try again shortly.")


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(error) from error


def check_durable(connection: redis.Redis) -> None:
    with redis_errors():
        actual: Any = connection.config_get(*_REQUIRED)
    if wrong := [f"{name} {value}" for name, value in _REQUIRED.items() if actual.get(name) != value]:
        raise SkillcellError("unavailable", "This Redis could lose accepted calls.", f"Set {', '.join(wrong)}.")
