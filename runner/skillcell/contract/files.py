"""Files that go into a call and come out of it."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from skillcell.contract.strict import Strict

URL_PREFIX = "/v1/files/"


def relative_path(path: str) -> str:
    """A path that stays inside its folder, on any system."""
    path = path.removeprefix("./")
    plain = all(part not in ("", ".", "..") and len(part.encode(errors="replace")) <= 255 for part in path.split("/"))
    control = any(char < " " or char in "\\\x7f" or "\ud800" <= char <= "\udfff" for char in path[:1025])
    if not plain or control or len(path) > 1024 or path.count("/") > 32:
        raise ValueError("a relative path such as data/in.csv, with '/' between its parts and no '..'")
    return path


def check_distinct(paths: Iterable[str]) -> None:
    """Raises if the paths could not all exist in one folder."""
    files: set[str] = set()
    folders: set[str] = set()
    for path in paths:
        parents = {path[:at] for at, char in enumerate(path) if char == "/"}
        if path in files or path in folders or not files.isdisjoint(parents):
            raise ValueError(f"each path once, and as a file or a folder but not both, unlike {path}")
        files.add(path)
        folders |= parents


class InputFile(Strict):
    """A file for a call's working folder. Its content is given as `text`, as `base64` or by `ref`."""

    path: Annotated[str, AfterValidator(relative_path)]
    text: str | None = None
    base64: str | None = None
    ref: str | None = Field(None, max_length=64, description="Of an upload, or of an earlier call's output.")
    executable: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_output(cls, data: Any) -> Any:
        """An entry of an envelope's `files` can be passed on as it is."""
        if isinstance(data, dict) and ("url" in data or "ref" in data):
            kept = {key: value for key, value in data.items() if key not in ("url", "size", "sha256")}
            ref = data.get("ref") or data.get("url")
            return kept | {"ref": ref.removeprefix(URL_PREFIX) if isinstance(ref, str) else ref}
        return data

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.text, self.base64, self.ref].count(None) != 2:
            raise ValueError("exactly one of text, base64 and ref")
        return self


class OutputFile(BaseModel):
    """A file that a call wrote. Download it from `url`, or pass it to another call by `ref`."""

    path: str
    size: int
    sha256: str
    url: str
    ref: str
    executable: bool = False
