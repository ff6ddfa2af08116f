"""What callers send and receive."""

from skillcell.contract.envelope import CallRequest, Envelope, Status
from skillcell.contract.errors import Error, Issue, Kind, SkillcellError

__all__ = ["CallRequest", "Envelope", "Error", "Issue", "Kind", "SkillcellError", "Status"]
