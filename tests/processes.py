"""Run code in a new interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
PRELUDE = "import sys, frameclust as fc\nfrom tests.frames_for_tests import make_mixed_frame\n"
TIMEOUT_SECONDS = 180

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or resource limits")


def start_python(code, **popen_options):
    """Start an interpreter that runs `PRELUDE` and then `code`, and return the process."""
    default_options = {"cwd": PROJECT_ROOT, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code], **default_options | popen_options)


def run_python(code, **popen_options):
    """Run `code` with `start_python`, assert that it succeeds, and return its stdout split at whitespace."""
    with start_python(code, **popen_options) as process:
        stdout, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0
    return stdout.split()
