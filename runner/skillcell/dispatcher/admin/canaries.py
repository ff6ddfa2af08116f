"""Starts canaries, and ends them when the evidence or an admin says so."""

from collections.abc import Container, Iterator
from datetime import UTC, datetime

from semantic_version import Version

from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.names import new_id
from skillcell.contract.releases import CanaryInfo, CanaryRequest
from skillcell.core.catalog.entries import Canary, Change, Token
from skillcell.core.catalog.groups import ReleaseGroup
from skillcell.core.catalog.state import Catalog
from skillcell.core.catalog.versions import major_of
from skillcell.core.events.types import CanaryChanged, CanaryEventType
from skillcell.core.queue.canary_counts import CanaryCounts
from skillcell.dispatcher.admin import stages
from skillcell.dispatcher.admin.judging import Verdict, judge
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
    """A canary's terms are in the ledger and its counts in Redis, so any dispatcher can judge and end it."""

    def __init__(self, writer: LedgerWriter, counts: CanaryCounts) -> None:
        self._writer = writer
        self._counts = counts

    def start(self, by: Token, tenant: str, name: str, version: str, request: CanaryRequest) -> None:
        """Starting a canary that is running already changes its terms, and keeps its counts."""

        def decide(catalog: Catalog) -> Iterator[Mutation]:
            group = ReleaseGroup.named(catalog, tenant, name)
            members = group.find(version)
            baseline = group.live(major_of(version))
            if members[0].stage not in ("staged", "sandbox") or Version(version).prerelease:
                message = f"{name}@{version} is {members[0].stage}, and a canary is a stable release that is staged."
                raise SkillcellError("conflict", message, "Publish it with --stage staged, or --canary.")
            if baseline is None or Version(baseline) > Version(version):
                message = f"No earlier release of major {major_of(version)} is serving calls to compare {version} with."
                raise SkillcellError("conflict", message, "Try it in the sandbox, then promote it.")
            stages.check_fit(catalog, members)
            named = {"tenant": tenant, "name": name, "version": version, "baseline": baseline}
            canary = Canary(id=new_id(), started_at=datetime.now(UTC), **named, **dict(request))
            other = catalog.canaries.get(tenant, {}).get(name)
            if other and group.runs(other):
                if other.version != version:
                    message = f"{name}@{other.version} is a canary already."
                    raise SkillcellError("conflict", message, "Wait for its end, or roll it back.")
                canary = other.model_copy(update=dict(request))
            yield _mutation("canary.started", canary)

        self._writer.commit(by, decide)

    def roll_back_by_admin(self, by: Token, tenant: str, name: str) -> str:
        """Ends the canary if there is one, and otherwise undoes the last release. Returns the version that stays."""
        remaining = ""
        ended: Canary | None = None

        def decide(catalog: Catalog) -> list[Mutation]:
            nonlocal remaining, ended
            group = ReleaseGroup.named(catalog, tenant, name)
            canary = catalog.canaries.get(tenant, {}).get(name)
            ended = canary if canary and group.runs(canary) else None
            if ended:
                remaining = ended.baseline
                return [_mutation("canary.rolled_back", ended)]
            remaining, mutations = stages.roll_back(catalog, group)
            return mutations

        self._writer.commit(by, decide)
        if ended:
            self._counts.forget(ended.id)
        return remaining

    def listing(self, tenant: str, names: Container[str]) -> list[CanaryInfo]:
        """The canaries of these skills and plugins, with how each has done so far."""
        found = []
        for canary in self._writer.catalog.canaries.get(tenant, {}).values():
            if canary.name in names:
                _, evidence = judge(canary, *self._counts.read(canary.id))
                found.append(CanaryInfo.of(canary, evidence=evidence))
        return found

    def has_work(self) -> bool:
        return any(self._writer.catalog.canaries.values())

    def tick(self) -> None:
        """Judges each canary, and ends it if there is a verdict or if another change of its releases overtook it.

        This is the automatic promotion and rollback. `Services` runs it four times a second in every dispatcher.
        """
        catalog = self._writer.catalog
        for of_tenant in list(catalog.canaries.values()):
            for canary in of_tenant.values():
                new, baseline = self._counts.read(canary.id)
                verdict, why = judge(canary, new, baseline)
                unsuccessful = new.failures + new.declined
                if verdict != "wait" or not ReleaseGroup.of(catalog, canary.tenant, canary.name).runs(canary):
                    self._end(canary, verdict, why)
                elif 0 < unsuccessful <= baseline.calls:
                    # The baseline has had enough calls to compare these failures with, and they did not end the
                    # canary. So they stop counting against the number of calls that it may be sent.
                    self._counts.accept_failures(canary.id, unsuccessful)

    def _end(self, canary: Canary, verdict: Verdict, why: str) -> None:
        def decide(catalog: Catalog) -> list[Mutation]:
            if catalog.canaries.get(canary.tenant, {}).get(canary.name) != canary:
                # Another dispatcher has ended it, or an admin has changed its terms.
                return []
            group = ReleaseGroup.of(catalog, canary.tenant, canary.name)
            if not group.runs(canary):
                return [_mutation("canary.overtaken", canary)]
            if verdict == "promote":
                return _promotion(catalog, group, canary, why)
            moved = stages.move(catalog, group, canary.version, "staged", f"Its canary was rolled back: {why}.")
            return [_mutation("canary.rolled_back", canary, reason=why), *moved]

        if self._writer.commit(None, decide):
            self._counts.forget(canary.id)


def _promotion(catalog: Catalog, group: ReleaseGroup, canary: Canary, why: str) -> list[Mutation]:
    """Moves a canary that passed to production. If that is refused, it stays staged, with the refusal as its reason."""
    try:
        moved = stages.move(catalog, group, canary.version, "production", f"Its canary passed: {why}.")
        return [_mutation("canary.promoted", canary, reason=why), *moved]
    except SkillcellError as error:
        reason = shorten(f"Its canary passed, but it cannot be promoted: {error.error.message}", 450)
        moved = stages.move(catalog, group, canary.version, "staged", reason)
        return [_mutation("canary.overtaken", canary, reason=error.error.message), *moved]
