"""Starts canaries, and ends them when the evidence or an admin says so."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import new_id
from skillcell.contract.releases import CanaryRequest
from skillcell.core.catalog.entries import Canary, Change, Token
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import major_of
from skillcell.core.events.types import CanaryChanged, CanaryEventType
from skillcell.core.queue.canary_counts import CanaryCounts
from skillcell.dispatcher.admin import stages
from skillcell.dispatcher.admin.judging import judge
from skillcell.dispatcher.admin.writer import LedgerWriter, Mutation


def _mutation(type: CanaryEventType, canary: Canary, reason: str | None = None) -> Mutation:
    event = CanaryChanged(
        type=type,
        skill=canary.name,
        version=canary.version,
        baseline=canary.baseline,
        percent=canary.percent,
        min_calls=canary.min_calls,
        max_slowdown=canary.max_slowdown,
        reason=reason,
    )
    running = canary if type == "canary.started" else None
    return Mutation(canary.tenant, event, [Change("canary", canary.tenant, canary.name, running)])


class Canaries:
    def __init__(self, writer: LedgerWriter, counts: CanaryCounts) -> None:
        self._writer, self._counts = writer, counts

    def start(self, by: Token, tenant: str, name: str, version: str, request: CanaryRequest) -> None:
        """Starting it again changes its terms, and keeps its evidence."""

        def decide(catalog: Catalog) -> Iterator[Mutation]:
            group = ReleaseGroup.named(catalog, tenant, name)
            members, baseline = group.find(version), group.live(major_of(version))
            if members[0].stage not in ("staged", "sandbox") or Version(version).prerelease:
                message = f"{name}@{version} is {members[0].stage}, and a canary is a stable release that is staged."
                raise SkillcellError("conflict", message, "Publish it with --stage staged, or --canary.")
            if baseline is None or Version(baseline) > Version(version):
                message = f"No earlier release of major {major_of(version)} is serving calls to compare {version} with."
                raise SkillcellError("conflict", message, "Try it in the sandbox, then promote it.")
            stages.check_fit(catalog, members)
            named = {"tenant": tenant, "name": name, "version": version, "baseline": baseline}
            canary = Canary(id=new_id(), started_at=datetime.now(UTC), **named, **dict(request))
            if (other := catalog.canaries.get(tenant, {}).get(name)) and group.runs(other):
                if other.version != version:
                    message = f"{name}@{other.version} is a canary already."
                    raise SkillcellError("conflict", message, "Wait for its end, or roll it back.")
                canary = other.model_copy(update=dict(request))
            yield _mutation("canary.started", canary)

        self._writer.commit(by, decide)

    def roll_back(self, by: Token, tenant: str, name: str) -> str:
        """Ends the canary if there is one, and otherwise undoes the last release. Returns the version that stays."""
        stays, ended = [""], list[Canary]()

        def decide(catalog: Catalog) -> list[Mutation]:
            group, canary = ReleaseGroup.named(catalog, tenant, name), catalog.canaries.get(tenant, {}).get(name)
            ended[:] = [canary] if canary and group.runs(canary) else []
            if ended:
                stays[0] = ended[0].baseline
                return [_mutation("canary.rolled_back", ended[0])]
            stays[0], mutations = stages.roll_back(catalog, group)
            return mutations

        self._writer.commit(by, decide)
        for canary in ended:
            self._counts.forget(canary.id)
        return stays[0]

    def shown(self, tenant: str) -> Iterator[dict[str, Any]]:
        for canary in self._writer.catalog.canaries.get(tenant, {}).values():
            yield canary.model_dump(mode="json") | {"evidence": judge(canary, *self._counts.read(canary.id))[1]}

    def tick(self) -> None:
        catalog = self._writer.catalog
        for canary in [one for running in list(catalog.canaries.values()) for one in running.values()]:
            new, old = self._counts.read(canary.id)
            verdict, why = judge(canary, new, old)
            if verdict != "wait" or not ReleaseGroup.of(catalog, canary.tenant, canary.name).runs(canary):
                self._end(canary, verdict == "promote", why)
            elif old.calls >= new.failures + new.declined > 0:
                self._counts.accept_failures(canary.id, new.failures + new.declined)

    def _end(self, canary: Canary, promote: bool, why: str) -> None:
        def decide(catalog: Catalog) -> Iterator[Mutation]:
            # Another dispatcher may have come first.
            if catalog.canaries.get(canary.tenant, {}).get(canary.name) != canary:
                return
            group = ReleaseGroup.of(catalog, canary.tenant, canary.name)
            if not group.runs(canary):
                yield _mutation("canary.overtaken", canary)
            elif promote:
                try:
                    moved = list(
                        stages.move(catalog, group, canary.version, "production", f"Its canary passed: {why}.")
                    )
                except SkillcellError as error:
                    yield _mutation("canary.overtaken", canary, reason=error.error.message)
                    reason = shorten(f"Its canary passed, but it cannot be promoted: {error.error.message}", 450)
                    yield from stages.move(catalog, group, canary.version, "staged", reason)
                else:
                    yield from (_mutation("canary.promoted", canary, reason=why), *moved)
            else:
                yield _mutation("canary.rolled_back", canary, reason=why)
                yield from stages.move(catalog, group, canary.version, "staged", f"Its canary was rolled back: {why}.")

        if self._writer.commit(None, decide):
            self._counts.forget(canary.id)
