"""Runs code in a process of its own, for what would crash, hang or change this one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TIMEOUT = 600  # Only so that a hang ends.


def environment(**variables):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=TIMEOUT)


def run_script(source, *arguments, **variables):
    """What the script printed. It must exit with status 0 and nothing on standard error."""
    process = python("-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source), *arguments, **variables)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout + process.stderr
    return process.stdout.strip()
