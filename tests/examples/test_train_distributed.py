"""The example, as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_its_curve_is_the_single_processs():
    command = [sys.executable, ROOT / "examples" / "train_distributed.py", "--steps", "10"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    first, last, difference = map(float, re.findall(r"\d\.[\de+-]+", result.stdout))
    assert last < first and difference < 1e-12
