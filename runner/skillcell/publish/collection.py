"""Publishes many folders at once, and goes on past one that fails."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from skillcell.contract import SkillcellError
from skillcell.publish import plugins, source
from skillcell.publish.folder import has_skill, invalid, is_clutter
from skillcell.publish.options import LoadOptions
from skillcell.publish.plugins import SkillGroup
from skillcell.publish.publisher import Published, Publisher

_AT_ONCE = 4
_DEPTH = 8


class _Started(NamedTuple):
    group: SkillGroup
    future: Future[list[Published] | SkillcellError]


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
    """Yield the skill folders in a tree. Links to skills are not followed, but are added to `links`."""
    try:
        if has_skill(folder):
            yield folder
        elif depth:
            for entry in sorted(folder.iterdir()):
                if entry.is_symlink():
                    if os.path.exists(entry / "SKILL.md"):
                        links.append(entry)
                elif entry.is_dir() and entry.name != "node_modules" and not is_clutter(entry):
                    yield from _below(entry, depth - 1, links)
    except PermissionError:
        # Loading it will report the error.
        yield folder
    except OSError:
        return


def publish_all(
    publisher: Publisher, folders: list[Path], options: LoadOptions, progress: Callable[[str], None]
) -> Iterator[tuple[Path, Published | SkillcellError]]:
    """Yield each folder with its outcome. The skills below a `plugin.yaml` are published together, or not at all."""

    def publish(group: SkillGroup) -> list[Published] | SkillcellError:
        try:
            return publisher.publish_together(group, lambda step: progress(f"{group.name}: {step}"))
        except SkillcellError as error:
            return error
        except OSError as error:
            return invalid(f"{error.filename or group.name}: {error.strerror}.", "Check the file and the disk.")

    folders_by_name: dict[str, Path] = {}
    # By the folder of a plugin, or of a skill that is in none.
    outcomes: dict[Path, _Started | SkillcellError] = {}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for folder in folders:
            plugin_file = plugins.file_of(folder)
            root = plugin_file.parent if plugin_file else folder
            if root in outcomes:
                continue
            try:
                group = _load(root, plugin_file, folders, options)
                _reserve_names(group, folders_by_name)
                outcomes[root] = _Started(group, pool.submit(publish, group))
            except SkillcellError as error:
                outcomes[root] = error
        for root, outcome in outcomes.items():
            if isinstance(outcome, SkillcellError):
                yield root, outcome
            elif isinstance(result := outcome.future.result(), SkillcellError):
                yield root, result
            else:
                yield from zip((skill.folder for skill in outcome.group.sources), result, strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _reserve_names(group: SkillGroup, folders_by_name: dict[str, Path]) -> None:
    for skill in group.sources:
        first = folders_by_name.setdefault(skill.settings.name, skill.folder)
        if first != skill.folder:
            message = f"{skill.folder} has the name {skill.settings.name}, as {first} does."
            raise invalid(message, "Rename one, in its front matter or in an override.")


def _load(root: Path, plugin_file: Path | None, named: list[Path], options: LoadOptions) -> SkillGroup:
    if plugin_file is None:
        return SkillGroup([source.load(root, options)])
    members = [one for one in _below(root, _DEPTH, []) if plugins.file_of(one) == plugin_file]
    if not members or not set(members) <= {one.resolve() for one in named}:
        message = f"The skills below {plugin_file} are a plugin, which is published as one."
        raise invalid(message, f"Publish {root}, with each skill in a folder of its own.")
    return plugins.load(plugin_file, members, options)
