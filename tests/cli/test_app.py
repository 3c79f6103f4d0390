"""The options of the `thresholds` command itself."""

import subprocess
import sys
import tomllib

from tests.support import ROOT


def test_version_is_the_projects(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ran = cli("--version")
    assert (ran.status, ran.out) == (0, f"thresholds {project['version']}\n")


def test_help_imports_no_slow_library():
    program = (
        "import sys; from threshold_tasks.cli.app import invoke; invoke(['--help']);"
        "assert not {'numpy', 'pydantic', 'prefect', 'mlflow'} & set(sys.modules)"
    )
    assert "Commands:" in subprocess.check_output([sys.executable, "-c", program], text=True)
