"""Why a service refuses to run on what Redis holds."""

from skillcell.contract import SkillcellError

_RESTORE = "Restore Redis from its newest files."


def older_ledger(known: int) -> SkillcellError:
    message = f"Redis holds older or other trust data than version {known}, which this service has seen."
    return SkillcellError("unavailable", message, f"{_RESTORE} Nothing runs on trust data that went back.")


def damaged_snapshot() -> SkillcellError:
    return SkillcellError("unavailable", "The snapshot of the trust data in Redis is damaged or forged.", _RESTORE)


def other_root_key() -> SkillcellError:
    hint = "Point this service at its own installation's Redis."
    return SkillcellError("unavailable", "The trust data in Redis has another root key.", hint)


def newer_format() -> SkillcellError:
    return SkillcellError("unavailable", "A newer Skillcell wrote the trust data.", "Upgrade this service.")
