"""Moves a call's files into the working folder and out of it, as plain bytes. PID 1 itself runs none of this."""

import os
import stat

from . import codec, scratch, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# A fingerprint of each input file from before the call. A skill that edits it can only hide its outputs.
_INPUTS = "/tmp/.inputs"
_INPUTS_BYTES = 4 * 1024 * 1024


def _fingerprint(path: str, status: os.stat_result) -> str:
    return ascii([path, status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns])


def receive(files: "list[dict[str, Any]]", source: int) -> None:
    fingerprints = []
    for file in files:
        path = f"{scratch.WORK}/{file['path']}"
        left = file["size"]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as target:
            while left:
                piece = os.read(source, min(left, wire.CHUNK))
                if not piece:
                    os._exit(1)
                left -= target.write(piece)
        os.chmod(path, 0o755 if file["executable"] else 0o644)
        # The time is set back, so that a write in the same tick of the clock still changes the fingerprint.
        earlier = os.stat(path).st_mtime - 1
        os.utime(path, (earlier, earlier))
        fingerprints.append(_fingerprint(file["path"], os.stat(path)))
    with open(_INPUTS, "w") as record:
        record.write("\n".join(fingerprints))


def send(sink: int) -> None:
    """Send every regular file that is new or changed. All of the skill's processes must be dead by now."""
    unchanged = _input_fingerprints()
    with open(sink, "wb") as out:

        def announce(**facts: object) -> None:
            header = codec.dumps(facts, ascii=True).encode()
            out.write(wire.LENGTH.pack(len(header)) + header)

        # An empty header goes out at once. If this process then dies, the worker knows that files are missing.
        out.write(wire.LENGTH.pack(0))
        out.flush()
        room = os.statvfs(scratch.MOUNTS[0])
        left = room.f_blocks * room.f_frsize
        for path, status in _walk():
            if not stat.S_ISREG(status.st_mode):
                announce(path=path, skipped=True)
            elif _fingerprint(path, status) not in unchanged:
                announce(path=path, size=status.st_size, executable=bool(status.st_mode & 0o100))
                # With holes or hard links, the sizes can add up to more than the folder holds. The worker refuses that.
                left -= status.st_size
                if left < 0:
                    return
                os.chmod(f"{scratch.WORK}/{path}", 0o400)
                with open(f"{scratch.WORK}/{path}", "rb") as content:
                    while piece := content.read(wire.CHUNK):
                        out.write(piece)
        announce(end=True)


def _input_fingerprints() -> set[str]:
    try:
        with open(os.open(_INPUTS, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as record:
            return set((record.read(_INPUTS_BYTES) or b"").decode().split("\n"))
    except (OSError, ValueError):
        return set()


def _walk() -> "Iterator[tuple[str, os.stat_result]]":
    folders = [""] if os.path.isdir(scratch.WORK) and not os.path.islink(scratch.WORK) else []
    while folders:
        folder = folders.pop()
        os.chmod(f"{scratch.WORK}/{folder}", 0o700)
        for name in sorted(os.listdir(f"{scratch.WORK}/{folder}")):
            status = os.lstat(f"{scratch.WORK}/{folder}{name}")
            if stat.S_ISDIR(status.st_mode) and len(folder) < wire.PATH_CHARS:
                folders.append(f"{folder}{name}/")
            else:
                yield folder + name, status
