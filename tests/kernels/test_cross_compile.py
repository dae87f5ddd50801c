"""The kernels compile for the systems that CI does not run on, and call only what those have."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tape import kernels

CODEGEN = Path(kernels.__path__[0]) / "codegen"
C99 = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erfc fmod hypot lgamma log10 log2
nextafter pow sin sinh tan tgamma"""
MATH = {name + suffix for name in C99.split() for suffix in ("", "f")}


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1"),
        ("arm64-apple-darwin", "apple-m1"),
        ("x86_64-pc-windows-msvc", "haswell"),
    ],
)
def test_every_family_of_kernels_compiles(triple, cpu, pytestconfig):
    command = [sys.executable, "-m", "tests.kernels.cross_compile", triple, cpu]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    families = {
        x.stem for x in CODEGEN.glob("*.py") if re.search("@kernel\n", x.read_text("utf-8"))
    }
    assert families <= {name.partition(".")[0] for name in report["factories"]}
    available = (MATH - {"hypotf"}) | {"_hypotf"} if "windows" in triple else MATH
    assert {name for name in report["called"] if not name.startswith("Py")} <= available
