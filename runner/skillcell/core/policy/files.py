"""Policy files on disk."""

from pathlib import Path

from skillcell.contract import SkillcellError
from skillcell.core import documents
from skillcell.core.policy.model import Policy


def load(path: Path) -> list[Policy]:
    """A file, or every YAML file of a folder. Each document is one tenant's policy."""
    policies = []
    for file in _yaml_files(path) if path.is_dir() else [path]:
        for document in documents.parse_yaml(documents.read_text(file, "invalid_policy"), file, "invalid_policy"):
            policies.append(documents.validate(Policy, document, file, "invalid_policy"))
    if not policies:
        raise SkillcellError("invalid_policy", f"{path} holds no policy.", "A policy starts with `tenant: NAME`.")
    return policies


def _yaml_files(folder: Path) -> list[Path]:
    visible = (one for one in folder.iterdir() if not one.name.startswith("."))
    return sorted(one for one in visible if one.suffix.lower() in (".yaml", ".yml"))
