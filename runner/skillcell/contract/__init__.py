"""The types that callers send and receive, which the client, the dispatcher and the worker all share.

Invariants:
- Nothing here does I/O, and it imports nothing of Skillcell but `limits`.
- A request refuses fields that it does not know. A response ignores them, so an old client can read a newer server.
- Every failure that a user sees is a `SkillcellError` with a code from `errors.CODES`.

Start with `envelope.py`, which has a call and its result, and then `manifest.py`, which describes a skill.
"""

from skillcell.contract.envelope import CallRequest, Envelope, Status
from skillcell.contract.errors import Error, Issue, Kind, SkillcellError
from skillcell.contract.files import InputFile, OutputFile

__all__ = ["CallRequest", "Envelope", "Error", "InputFile", "Issue", "Kind", "OutputFile", "SkillcellError", "Status"]
