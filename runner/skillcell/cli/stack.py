"""Commands for the local stack."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skillcell.cli.common import Json, RegistryUrl, connect, progress, show, table
from skillcell.home import Home

if TYPE_CHECKING:
    from skillcell.local.state import StackState

app = typer.Typer()


def _show(as_json: bool, state: "StackState") -> None:
    processes = [{"role": one.role, "pid": one.pid} for one in state.processes]
    text = f"Skillcell {'runs' if state.ready else 'is starting'} at {state.url}\n"
    rows = table(((one.role, f"pid {one.pid}") for one in state.processes), "")
    show(as_json, {"url": state.url, "ready": state.ready, "processes": processes}, text + rows)


@app.command()
def up(
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is ready.")] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8750, or any free one.")] = None,
    workers: Annotated[int, typer.Option(min=0, max=64, help="Worker processes.")] = 1,
    as_json: Json = False,
) -> None:
    """Start Redis, the registry, a dispatcher and workers on loopback."""
    from skillcell.contract import SkillcellError
    from skillcell.local import stack, state

    home = Home()
    if not detach:
        stack.Stack(home, port, workers, progress).run(lambda ready: _show(as_json, ready))
    elif running := state.current(home):
        if port and not running.url.endswith(f":{port}"):
            raise SkillcellError("conflict", f"The stack already runs at {running.url}.", "Run `skillcell down` first.")
        _show(as_json, running)
    else:
        options = [f"--workers={workers}"]
        if port:
            options.append(f"--port={port}")
        _show(as_json, stack.detach(home, options, progress))


@app.command()
def down(as_json: Json = False) -> None:
    """Stop the local stack. Its data stays."""
    from skillcell.local import state

    stopped = state.down(Home())
    show(as_json, {"stopped": stopped}, "Stopped." if stopped else "No stack was running.")


@app.command()
def status(as_json: Json = False) -> None:
    """Show the local stack's address and processes."""
    from skillcell.contract import SkillcellError
    from skillcell.local import state

    running = state.current(Home())
    if running is None:
        raise SkillcellError(
            "unavailable", f"No stack runs from {Home().path}.", "Start one with `skillcell up --detach`."
        )
    _show(as_json, running)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what this machine lacks, and how to get it."""
    from skillcell.local.doctor import examine

    found = list(examine(Home()))
    rows = (("ok" if one.ok else "MISSING", one.check, f"{one.detail.rstrip('.')}. {one.fix}") for one in found)
    healthy = all(one.ok for one in found)
    show(as_json, {"ok": healthy, "checks": [asdict(one) for one in found]}, table(rows, ""))
    raise typer.Exit(0 if healthy else 1)


@app.command()
def backup(out: Annotated[Path, typer.Argument(metavar="FILE")], as_json: Json = False) -> None:
    """Write the whole home, keys included, to one archive. The stack may run meanwhile."""
    from skillcell.local.backup import backup

    backup(Home(), out)
    show(as_json, {"file": str(out)}, f"Wrote {out}. It holds every key, so keep it as you would those.")


@app.command()
def restore(archive: Annotated[Path, typer.Argument(metavar="FILE")], as_json: Json = False) -> None:
    """Fill an empty home from a backup."""
    from skillcell.local.backup import restore

    home = Home()
    restore(home, archive)
    show(as_json, {"home": str(home.path)}, f"Restored into {home.path}. Start it with `skillcell up`.")


@app.command()
def prepare(as_json: Json = False) -> None:
    """Pull or make the images that a stack needs. `up` does this too."""
    from skillcell.local import engine

    images = engine.prepare(engine.connect(), progress)
    show(as_json, images, table(images.items(), ""))


@app.command()
def provision(as_json: Json = False) -> None:
    """Make keys and settings for services that you start yourself. `up` does this too."""
    from skillcell.local.provision import provision

    home = Home()
    provision(home)
    show(as_json, {"home": str(home.path)}, f"Keys and settings are in {home.path}.")


@app.command()
def bootstrap(
    image: Annotated[str, typer.Argument(help="An image with Python 3.11 or later. It is pulled if need be.")],
    registry_url: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Give services that you start yourself the base `python`, unless they have it. `up` does this too."""
    from skillcell.local import engine
    from skillcell.publish import bases
    from skillcell.publish.access import RegistryAccess

    with connect() as connection, engine.engine_errors():
        access = RegistryAccess(connection, registry_url)
        base = access.site.bases.get("python")
        if base is None:
            client = engine.connect()
            engine.pull_if_absent(client, image, progress)
            progress(f"pushing {image} to the registry")
            base = bases.add(connection, access, client, "python", image)
    show(as_json, base.model_dump(), f"The base python is {base.digest} (Python {base.python}).")
