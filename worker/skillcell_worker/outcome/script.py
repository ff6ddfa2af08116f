"""The outcome of a script: its exit code and what it printed."""

import os

from skillcell.contract import OutputFile, SkillcellError
from skillcell.contract.errors import shorten
from skillcell.contract.manifest import Manifest
from skillcell_worker.cells.cell import Run
from skillcell_worker.outcome import endings
from skillcell_worker.outcome.answer import Answer, Reading
from skillcell_worker.supervisor import wire

_LACKS = "The skill's image lacks something that it needs. Tell an admin."
_SIGNS = {
    **{os.strerror(number): hint for number, hint in endings.DENIALS.items() if number > 0},
    "Temporary failure in name resolution": endings.NO_NETWORK,
    "Could not resolve host": endings.NO_NETWORK,
    "ModuleNotFoundError": _LACKS,
    "command not found": _LACKS,
    "cannot be started": _LACKS,
}


def read(manifest: Manifest, run: Run, files: list[OutputFile], reading: Reading) -> Answer:
    code, printed = endings.exit_code(run), {}
    for stream, raw in (("stdout", run.stdout), ("stderr", run.stderr)):
        printed[stream] = raw.decode(errors="replace")
        if printed[stream].encode() != raw:
            reading.warnings.append(
                f"Bytes of {stream} that are not UTF-8 were replaced. Binary output belongs in a file."
            )
    reading.data = {"exit_code": code if run.ending and run.ending > 0 else None, **printed}
    if run.ending != wire.EXITED or code:
        endings.check(manifest, run)
    elif run.flags & (wire.OUT_OF_MEMORY | wire.OUT_OF_PROCESSES | wire.SCRATCH_FULL):
        reading.warnings.append("The script reached its limit of memory, processes or scratch space, and carried on.")
    # Some scripts report their errors on stdout.
    said = printed["stderr" if code and printed["stderr"].strip() else "stdout"].strip()
    last = shorten(said[-1000:].rpartition("\n")[2].strip())
    if code:
        hint = next((hint for sign, hint in _SIGNS.items() if sign in said[-4000:]), "Read its output in `data`.")
        message = f"The script of {manifest.name} {endings.how_it_ended(run)}{f': {last}' if last else '.'}"
        raise SkillcellError("skill_failed", message, hint, kind="fatal" if hint == _LACKS else "correctable")
    # Only what is certain, since some exit with 0 when they fail.
    summary = f"The script of {manifest.name} exited with code 0"
    if files:
        summary += (
            f", wrote {', '.join(shorten(file.path, 60) for file in files[:3])}"
            + f" and {len(files) - 3} more" * (len(files) > 3)
        )
    lines = said.count("\n") + 1
    ending = "nothing." if not said else f"this: {last}" if lines == 1 else f"{lines} lines, ending with: {last}"
    return Answer(data=reading.data, summary=f"{summary} and printed {ending}")
