"""A checkout imports any folder. An install has only those that pyproject.toml lists."""

import ast
import os
import tomllib
from pathlib import Path

import tape

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_every_package_is_listed():
    packages = [
        ".".join(Path(folder).relative_to(ROOT).parts)
        for folder, _, files in os.walk(ROOT / "tape", followlinks=True)
        if any(name.endswith(".py") for name in files)
    ]
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(packages)


def test_only_the_compiler_uses_private_parts_of_numba():
    public = {"numba", "numba.types", "numba.extending.intrinsic"}
    public |= {"numba.cuda", "numba.cuda.libdevice", "numba.cuda.extending.intrinsic"}
    users = set()
    for folder in "tape", "kernels", "gradients":
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    names = {prefix + alias.name for alias in node.names} - public
                    if any(name.partition(".")[0] == "numba" for name in names):
                        users.add(path.resolve())
    assert users == {(ROOT / "kernels/runtime/machine_code.py").resolve()}


def test_the_versions_agree():
    assert PROJECT["project"]["version"] == tape.__version__
