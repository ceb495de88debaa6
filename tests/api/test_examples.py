import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_the_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("actionlint is not on PATH. Install it.")
    done = subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_pipelines_scripts_parse_and_leave_every_variable_to_the_shell():
    steps = yaml.safe_load((EXAMPLES / "buildkite.yml").read_text())["steps"]
    scripts = [step["command"] for step in steps if "command" in step]
    assert len(scripts) == 2
    for script in scripts:
        assert "$" not in script.replace("$$", "")
        assert subprocess.run(["sh", "-n"], input=script.replace("$$", "$"), text=True).returncode == 0
