"""The supervisor's loop: fork a process, monitor its call, clean the scratch space, and check that it is clean."""

import gc
import os
import sys

from . import confine, process, scratch, wire
from .listeners import Listeners
from .meters import GvisorMeters, Meters
from .monitor import CallMonitor
from .preload import Preloaded
from .relay import Relay
from .setup import Setup


def main(values: dict[str, object]) -> None:
    setup = Setup(values)
    # Fill the low descriptors, so that no pipe gets a number that a call's process moves another pipe to.
    while os.open(os.devnull, os.O_RDONLY) < process.RESULT:
        pass
    relay = Relay()
    listeners = Listeners(setup.listeners)
    devices = os.open("/dev", os.O_RDONLY | os.O_DIRECTORY)
    scratch.open_mounts()
    meters = GvisorMeters(setup.processes) if setup.gvisor else Meters()
    confine.confine(bytes.fromhex(setup.seccomp), setup.gvisor)
    clean = scratch.usage()
    checkable = scratch.counts_inodes()
    # Nothing reads the stream meanwhile, so a preload that hangs would outlive a dead worker.
    confine.exit_after(setup.start_s)
    preloaded = Preloaded(setup)
    # What preloading printed would otherwise be flushed again by every fork.
    sys.stdout.flush()
    scratch.wipe()
    confine.drop_handlers()
    gc.collect()
    gc.freeze()
    relay.notify(wire.HELLO)

    while True:
        scratch.prepare()
        if not _fork(relay, setup, meters, listeners, preloaded, devices).run():
            break
        relay.call += 1
        if setup.certificates:
            scratch.remove_certificates()
        # The counters cannot be reset, so a limit that this call hit and survived would be blamed on a later call.
        hit_a_limit = meters.oom_kills() or meters.refused_forks()
        if hit_a_limit or not checkable or not _clean_up(relay, clean):
            relay.notify(wire.DIRTY, wire.UNSTARTED | wire.SPENT)
            break
    # Exiting now could race the last notice. The worker hangs up once it has read that.
    while True:
        relay.receive()


def _fork(
    relay: Relay, setup: Setup, meters: Meters, listeners: Listeners, preloaded: Preloaded, devices: int
) -> CallMonitor:
    """Fork the next call's process. Each page that either side then writes to is copied, so both do very little."""
    # In order: the call's input, its signals to the supervisor, its result, its stdout and its stderr.
    pipes = os.pipe(), os.pipe(), os.pipe(), os.pipe(), os.pipe()
    theirs = pipes[0][0], pipes[1][1], pipes[2][1], pipes[3][1], pipes[4][1]
    ours = [pipes[0][1], pipes[1][0], pipes[2][0], pipes[3][0], pipes[4][0]]
    highest = max(*theirs, *ours)
    pid = os.fork()
    if pid == 0:
        try:
            scratch.enter()
            os.dup2(theirs[0], process.INPUT, False)
            os.dup2(theirs[1], process.SIGNALS, False)
            os.dup2(theirs[2], process.RESULT, False)
            os.dup2(theirs[3], 1)
            os.dup2(theirs[4], 2)
            # Locks and flags on a shared stdin would outlive the call.
            os.dup2(null := os.open("null", os.O_RDWR, dir_fd=devices), 0)
            os.closerange(process.RESULT + 1, max(null, highest) + 1)
            confine.restore_defaults()
            process.serve(setup, preloaded)
            os._exit(0)
        except Exception as error:
            os.write(2, f"The call could not be set up: {error!r}\n".encode())
        finally:
            os._exit(os.EX_SOFTWARE)
    for fd in theirs:
        os.close(fd)
    return CallMonitor(relay, setup, meters, listeners, pid, ours)


def _clean_up(relay: Relay, clean: list[tuple[int, int]]) -> bool:
    """Empty the scratch space, and return whether its usage is back to `clean`."""
    scratch.remove_if_empty(scratch.WORK)
    scratch.remove_if_empty(scratch.HOME)
    if scratch.usage() == clean:
        return True
    relay.notify(wire.BUSY)
    scratch.wipe()
    return scratch.usage() == clean
