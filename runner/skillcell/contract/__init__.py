"""What callers send and receive."""

from skillcell.contract.envelope import CallRequest, Envelope, Status
from skillcell.contract.errors import Error, Issue, Kind, SkillcellError
from skillcell.contract.files import InputFile, OutputFile

__all__ = ["CallRequest", "Envelope", "Error", "InputFile", "Issue", "Kind", "OutputFile", "SkillcellError", "Status"]
