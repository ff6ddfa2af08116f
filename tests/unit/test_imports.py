import subprocess
import sys


def test_the_public_modules_load_nothing_of_the_server():
    code = "import sys, skillcell.skill, skillcell.contract; from skillcell import Client; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "skillcell.client" in loaded
    assert not loaded & {"redis", "docker", "fastapi", "cryptography", "sqlalchemy", "rq", "structlog"}
