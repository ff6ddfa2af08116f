"""What the three programs say of themselves, with no stack."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from skillcell.cli.main import app
from skillcell.cli.sections import SECTIONS

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def run(program, *arguments, **environment):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_every_command_is_in_exactly_one_section():
    listed = [name for names in SECTIONS.values() for name in names]
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)


def test_help_shows_each_section_with_whole_sentences_in_80_columns():
    text = run("skillcell", "--help", COLUMNS="80").stdout
    _usage, _about, _options, *sections = text.split("\n\n")
    shown = [(section.splitlines()[0], tuple(re.findall(r"(?m)^  (\S+)", section))) for section in sections]
    assert shown == [(f"{title}:", names) for title, names in SECTIONS.items()]
    assert max(map(len, text.splitlines())) <= 80
    assert "..." not in "".join(sections)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_import_nothing_that_only_a_command_needs(option):
    report = run("skillcell", option, PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "skillcell.cli.main" in imported
    assert not imported & {"pydantic", "httpx2", "rich", "docker", "redis", "skillcell.core"}


@pytest.mark.parametrize("program", PROJECT["scripts"])
def test_version_is_that_of_the_project(program):
    done = run(program, "--version")
    assert (done.returncode, done.stdout) == (0, f"{program} {PROJECT['version']}\n")


@pytest.mark.parametrize("program", ["skillcell-dispatcher", "skillcell-worker"])
def test_a_service_asks_for_its_state_folder(program):
    done = run(program)
    assert done.returncode != 0
    assert "STATE_FOLDER" in done.stderr
