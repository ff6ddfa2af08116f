"""The folder that holds a local stack's state, and how private files are written."""

import os
import tempfile
from pathlib import Path


class Home:
    """The paths within a local stack's folder, which is `SKILLCELL_HOME` or else `~/.skillcell`."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or Path(os.environ.get("SKILLCELL_HOME") or "~/.skillcell")).expanduser().resolve()
        self.dispatcher = self.path / "dispatcher"
        self.worker = self.path / "worker"
        self.redis = self.path / "redis"
        self.registry = self.path / "registry"
        self.logs = self.path / "logs"
        self.operator = self.path / "operator"
        self.token = self.operator / "token"
        self.key = self.operator / "publisher.pem"
        self.stack = self.path / "stack.json"


def write_private(path: Path, text: str) -> None:
    """Writes a file of mode 0600, whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
