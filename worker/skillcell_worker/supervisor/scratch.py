"""The writable folders of a cell. File names are call data, so PID 1 never lists them: it only counts inodes."""

import os

MOUNTS = ("/tmp", "/dev/shm")
WORK, HOME = "/tmp/work", "/tmp/home"
_PREFIX_LENGTH = len("/tmp/")
CERTIFICATES = "/tmp/.certificates.pem"


# Descriptors of MOUNTS. A path from the root would be looked up in the image's file system, which can be slow.
_mounts: list[int] = []


def open_mounts() -> None:
    _mounts.extend(os.open(mount, os.O_RDONLY | os.O_DIRECTORY) for mount in MOUNTS)


def usage() -> list[tuple[int, int]]:
    """The free inodes and blocks of each mount."""
    return [(stat.f_ffree, stat.f_bfree) for stat in map(os.statvfs, _mounts)]


def counts_inodes() -> bool:
    """Whether the mounts count their inodes. If they do not, `usage` cannot show that an empty file was left."""
    return all(stat.f_files for stat in map(os.statvfs, MOUNTS))


def full() -> bool:
    return any((stat.f_files and not stat.f_ffree) or not stat.f_bfree for stat in map(os.statvfs, MOUNTS))


def prepare() -> None:
    for folder in (WORK, HOME):
        os.mkdir(folder[_PREFIX_LENGTH:], 0o700, dir_fd=_mounts[0])


def enter() -> None:
    os.chdir(_mounts[0])
    os.chdir(WORK[_PREFIX_LENGTH:])


def remove_certificates() -> bool:
    try:
        os.unlink(CERTIFICATES)
    except OSError:
        return False
    return True


def remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder[_PREFIX_LENGTH:], dir_fd=_mounts[0])
    except OSError:
        return False
    return True


def wipe() -> None:
    """Empty the mounts from a throwaway process. The caller checks with `usage` that this worked."""
    pid = os.fork()
    if pid == 0:
        try:
            for mount in MOUNTS:
                _empty(mount)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


def _empty(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            os.chmod(entry, 0o700)
            _empty(entry.path)
            os.rmdir(entry)
        else:
            os.unlink(entry)
