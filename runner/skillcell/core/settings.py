"""How a dispatcher and a worker are configured: `SKILLCELL_*` variables over `settings.json` in a state folder."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from skillcell.contract import SkillcellError
from skillcell.core import documents

FILE = "settings.json"


class ServiceSettings(BaseSettings):
    """The settings that dispatchers and workers have in common."""

    model_config = SettingsConfigDict(env_prefix="SKILLCELL_", env_ignore_empty=True, extra="forbid")

    format: int = Field(1, ge=1, le=1)
    state: Path
    installation: str
    redis_url: SecretStr
    redis_password: SecretStr | None = None
    # How many replicas must confirm a write. By default one must, with Sentinel or once a replica has been seen.
    redis_replicas: int | None = Field(None, ge=0)
    # Encrypts and authenticates jobs, payloads and audit events in Redis.
    data_key: SecretStr
    root_public_key: str
    registry_url: str
    # The registry as publishers and Docker engines reach it, if that differs.
    registry_public_url: str | None = None
    # An existing registry, which replaces both URLs above. Its path is a prefix for every repository.
    external_registry_url: str | None = Field(None, pattern=r"^https?://[^/@?#\s]+(/[a-z0-9][a-z0-9._-]*)*/?$")
    registry_user: str = ""
    registry_password: SecretStr = SecretStr("")
    registry_ca_file: Path | None = None
    worker_password: SecretStr
    # Where the files of calls are stored. The default is the folder `files` beside the state folder.
    files_url: str | None = None
    file_quota_mb: int = Field(10_240, ge=1)
    file_retention_s: int = Field(86400, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _external_registry(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not (url := given.get("external_registry_url")):
            return given
        if not (given.get("registry_user") and given.get("registry_password")):
            raise ValueError("registry_user and registry_password beside external_registry_url")
        replaced = {"registry_url": url, "registry_public_url": url, "registry_token_url": ""}
        return given | {name: value for name, value in replaced.items() if name in cls.model_fields}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The first source wins, so the environment overrides the file, which `load` passes in as arguments.
        return env_settings, init_settings

    @classmethod
    def load(cls, state: Path) -> Self:
        path = state / FILE
        stored = documents.parse_json(documents.read_text(path, "invalid_request"), path, "invalid_request")
        if not isinstance(stored, dict):
            raise SkillcellError("invalid_request", f"{path} is not a JSON object.", "Restore it from a backup.")
        try:
            return cls(**{**stored, "state": state})
        except ValidationError as error:
            hidden = [{**problem, "input": "(hidden)"} for problem in error.errors()]
            raise documents.explain(hidden, f"{path} and SKILLCELL_*", "invalid_request", cls) from None


class DispatcherSettings(ServiceSettings):
    """A dispatcher's settings, including the signing keys that no worker has."""

    host: str = "127.0.0.1"
    port: int = 8750
    # The host names, other than loopback, under which /mcp answers, and the origins of the web pages that may use it.
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    root_key: SecretStr
    audit_key: SecretStr
    # Set only while `audit rotate-key` runs.
    next_audit_key: SecretStr | None = None
    audit_url: SecretStr | None = None
    # A second place for checkpoints, such as file:///mnt/witness or s3://bucket/prefix.
    checkpoints_url: str | None = None
    # How often checkpoints are copied there, and expired payloads are erased.
    upkeep_every_s: float = Field(60, gt=0)
    registry_token_key: SecretStr
    registry_token_certificate: str
    operator_token_hash: str
    operator_public_key: str
    queue_deadline_s: int = Field(3600, ge=1)
    result_retention_s: int = Field(86400, ge=1)
    # How much of that time a result also stays in Redis.
    result_hot_s: int = Field(300, ge=1)
    # A model's name on the hub, a folder, or `none`. Unset, it means the default model.
    search_model: str | None = None

    @property
    def result_in_redis_s(self) -> int:
        return min(self.result_retention_s, self.result_hot_s)


class WorkerSettings(ServiceSettings):
    """A worker's settings, including the size of its pool of cells."""

    registry_token_url: str
    # If this home was restored from a backup, the time at which that backup was made.
    restored_ms: int = 0
    # The certificate authorities of internal hosts, which are trusted in addition to the public ones.
    egress_ca_file: Path | None = None
    # Calls at once. The default follows from the pool's memory.
    slots: int | None = Field(None, ge=1, le=1024)
    # The sum of the memory limits of all cells. The default is half of the engine's memory.
    pool_memory_mb: int | None = Field(None, ge=32)
    cell_idle_s: float = Field(600, gt=0)
    cell_age_s: float = Field(3600, gt=0)
    image_idle_s: float = Field(7 * 86400, gt=0)
    # Once the images that it has pulled hold more of the engine's disk, unused ones are removed early.
    image_cache_mb: int = Field(20_480, ge=1)
