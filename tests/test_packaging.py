"""A checkout imports any folder. An install has only those that pyproject.toml lists."""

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


def test_the_versions_agree():
    assert PROJECT["project"]["version"] == tape.__version__
