"""Publishes many folders at once, and goes on past one that fails."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from skillcell.contract import SkillcellError
from skillcell.publish import source
from skillcell.publish.folder import has_skill, invalid, is_clutter
from skillcell.publish.publisher import Published, Publisher
from skillcell.publish.stated import Choices

_AT_ONCE = 4
_DEPTH = 8


def find(paths: Iterable[Path], warn: Callable[[str], None]) -> list[Path]:
    """The skill folders at or below `paths`. A path with none is kept, so that loading it says why."""
    found: dict[str, Path] = {}
    links: list[Path] = []
    for path in paths:
        path = path.parent if path.name.lower() == "skill.md" else path
        for folder in list(_below(path, _DEPTH, links)) or [path]:
            found.setdefault(os.path.realpath(folder), folder)
    for link in links:
        if os.path.realpath(link) not in found:
            warn(f"{link} is left out, because it is a link. Name it as an argument to include it.")
    return list(found.values())


def _below(folder: Path, depth: int, links: list[Path]) -> Iterator[Path]:
    try:
        if has_skill(folder):
            yield folder
        elif depth:
            for entry in sorted(folder.iterdir()):
                if entry.is_symlink():
                    links += [entry] * os.path.exists(entry / "SKILL.md")
                elif entry.is_dir() and entry.name != "node_modules" and not is_clutter(entry):
                    yield from _below(entry, depth - 1, links)
    except PermissionError:
        yield folder
    except OSError:
        return


def publish_all(
    publisher: Publisher, folders: list[Path], choices: Choices, progress: Callable[[str], None]
) -> Iterator[tuple[Path, Published | SkillcellError]]:
    def publish(skill: source.Source) -> Published | SkillcellError:
        try:
            return publisher.publish(skill, lambda step: progress(f"{skill.settings.name}: {step}"))
        except SkillcellError as error:
            return error
        except OSError as error:
            return invalid(f"{error.filename or skill.folder}: {error.strerror}.", "Check the file and the disk.")

    taken: dict[str, Path] = {}
    outcomes: list[Future[Published | SkillcellError] | SkillcellError] = []
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for folder in folders:
            try:
                skill = source.load(folder, choices)
                if (first := taken.setdefault(skill.settings.name, folder)) != folder:
                    message = f"{folder} has the name {skill.settings.name}, as {first} does."
                    raise invalid(message, "Rename one, in its front matter or in an override.")
                outcomes.append(pool.submit(publish, skill))
            except SkillcellError as error:
                outcomes.append(error)
        for folder, outcome in zip(folders, outcomes, strict=True):
            yield folder, outcome.result() if isinstance(outcome, Future) else outcome
    finally:
        pool.shutdown(cancel_futures=True)
