"""Connections to Redis, and the settings that it must have."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ExponentialWithJitterBackoff, NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from skillcell.contract import SkillcellError
from skillcell.core.settings import ServiceSettings

_BACKOFF = ExponentialWithJitterBackoff(base=0.05, cap=1)
_RETRIES = 4
# With these, Redis has each write on disk before it answers, and never drops a key to make room.
_DURABLE_CONFIG = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
_SENTINEL = "+sentinel"


def _options(settings: ServiceSettings) -> dict[str, Any]:
    password = settings.redis_password.get_secret_value() if settings.redis_password else None
    # `driver_info=None` keeps redis-py from sending CLIENT SETINFO, which an ACL cannot allow before Redis 7.2.
    return {"password": password, "protocol": 2, "driver_info": None, "socket_timeout": 5, "socket_connect_timeout": 2}


def _through_sentinel(module: Any, settings: ServiceSettings, retry: Any, no_retry: Any) -> Any:
    """Connect to the master that `redis+sentinel://user:password@host:port,host:port/service` names.

    The same login is used for the Sentinels. `module` is `redis` or `redis.asyncio`.
    """
    url = urlsplit(settings.redis_url.get_secret_value())
    login, _, hosts = url.netloc.rpartition("@")
    scheme = url.scheme.removesuffix(_SENTINEL)
    parsed = [parse_url(f"{scheme}://{login}@{host}?{url.query}") for host in hosts.split(",")]
    addresses = [(one.pop("host"), one.pop("port", 26379)) for one in parsed]
    options = {**_options(settings), **parsed[0], "ssl": scheme == "rediss"}
    options.pop("connection_class", None)
    # A Sentinel that does not answer is not retried, so that the next one is asked soon.
    sentinel_options = {**options, "socket_timeout": 1, "socket_connect_timeout": 1, "retry": no_retry}
    sentinel = module.Sentinel(addresses, sentinel_kwargs=sentinel_options, **options)
    return sentinel.master_for(url.path.strip("/"), retry=retry, max_connections=4096)


@contextmanager
def _url_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError):
        hint = "Use redis://, rediss://, redis+sentinel://HOST:PORT,HOST:PORT/SERVICE or rediss+sentinel://."
        raise SkillcellError("invalid_request", "The Redis URL cannot be read.", hint) from None


def connect(settings: ServiceSettings) -> redis.Redis:
    """The client sends a command again after a lost connection, so every script must be safe to repeat."""
    url, retry = settings.redis_url.get_secret_value(), Retry(_BACKOFF, _RETRIES)
    with _url_errors():
        if urlsplit(url).scheme.endswith(_SENTINEL):
            client: redis.Redis = _through_sentinel(redis, settings, retry, Retry(NoBackoff(), 0))
            return client
        return redis.Redis.from_url(url, retry=retry, max_connections=4096, **_options(settings))


def connect_async(settings: ServiceSettings) -> redis.asyncio.Redis:
    url, retry = settings.redis_url.get_secret_value(), AsyncRetry(_BACKOFF, _RETRIES)
    if urlsplit(url).scheme.endswith(_SENTINEL):
        client: redis.asyncio.Redis = _through_sentinel(redis.asyncio, settings, retry, AsyncRetry(NoBackoff(), 0))
        return client
    return redis.asyncio.Redis.from_url(url, retry=retry, max_connections=4096, **_options(settings))


def unavailable(error: redis.RedisError) -> SkillcellError:
    problem = "Redis is full." if isinstance(error, redis.OutOfMemoryError) else f"Redis is not available: {error}"
    return SkillcellError("unavailable", problem, "Try again shortly.", retry_after_s=1)


@contextmanager
def redis_errors() -> Iterator[None]:
    """Turn redis-py's exceptions into the `unavailable` error that callers see."""
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(error) from error


def check_durable(connection: redis.Redis) -> None:
    """Raise if Redis is configured so that it could lose what it has confirmed."""
    with redis_errors():
        actual: Any = connection.config_get(*_DURABLE_CONFIG)
    if wrong := [f"{name} {value}" for name, value in _DURABLE_CONFIG.items() if actual.get(name) != value]:
        raise SkillcellError("unavailable", "This Redis could lose accepted calls.", f"Set {', '.join(wrong)}.")
