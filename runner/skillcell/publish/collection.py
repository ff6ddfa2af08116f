"""Publishes many folders at once, and goes on past one that fails."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from skillcell.contract import SkillcellError
from skillcell.publish import plugins, source
from skillcell.publish.folder import has_skill, invalid, is_clutter
from skillcell.publish.plugins import Parcel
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
    """The skills below a `plugin.yaml` are published together, or not at all."""

    def publish(parcel: Parcel) -> list[Published] | SkillcellError:
        try:
            return publisher.publish_together(parcel, lambda step: progress(f"{parcel.name}: {step}"))
        except SkillcellError as error:
            return error
        except OSError as error:
            return invalid(f"{error.filename or parcel.name}: {error.strerror}.", "Check the file and the disk.")

    taken: dict[str, Path] = {}
    outcomes: dict[Path, tuple[Parcel, Future[list[Published] | SkillcellError]] | SkillcellError] = {}
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for folder in folders:
            file = plugins.file_of(folder)
            if (place := file.parent if file else folder) in outcomes:
                continue
            try:
                parcel = _load(place, file, folders, choices)
                for skill in parcel.sources:
                    if (first := taken.setdefault(skill.settings.name, skill.folder)) != skill.folder:
                        message = f"{skill.folder} has the name {skill.settings.name}, as {first} does."
                        raise invalid(message, "Rename one, in its front matter or in an override.")
                outcomes[place] = parcel, pool.submit(publish, parcel)
            except SkillcellError as error:
                outcomes[place] = error
        for place, outcome in outcomes.items():
            if isinstance(outcome, SkillcellError):
                yield place, outcome
            elif isinstance(result := outcome[1].result(), SkillcellError):
                yield place, result
            else:
                yield from zip((skill.folder for skill in outcome[0].sources), result, strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _load(place: Path, plugin_file: Path | None, named: list[Path], choices: Choices) -> Parcel:
    if plugin_file is None:
        return Parcel([source.load(place, choices)])
    members = [one for one in _below(place, _DEPTH, []) if plugins.file_of(one) == plugin_file]
    if not members or not set(members) <= {one.resolve() for one in named}:
        message = f"The skills below {plugin_file} are a plugin, which is published as one."
        raise invalid(message, f"Publish {place}, with each skill in a folder of its own.")
    return plugins.load(plugin_file, members, choices)
