"""The manual's examples run, and its links lead somewhere."""

import linecache
import re
import shlex
import sys
import textwrap
import types
from pathlib import Path

import pytest

from tests.test_packaging import PROJECT

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)")

each_page = pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def gist(output):
    """Without its line breaks, and the names of files."""
    return " ".join(re.sub(r"[\w.-]+:\d+", "", output).split())


def commands(page):
    """The words of each line of the shell blocks."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    lines = "".join(code for language, code in blocks if language == "sh").replace("\\\n", "")
    return [words for line in lines.splitlines() if (words := shlex.split(line, comments=True))]


def arguments_of(example):
    """As the manual runs it. The example's own test uses them, on a small model or data set."""
    lines = [words for page in PAGES for words in commands(page)]
    return next(words[2:] for words in lines if words[1:2] == [f"examples/{example}"])


@each_page
def test_the_python_blocks_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    """They share one namespace. A text block straight after one is its output."""
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)  # where pickle and dataclasses look
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        assert block[1] in ("python", "sh", "text")
        if block[1] == "text" and text[: block.start()].rstrip().endswith("```"):
            assert gist(block[2]) in gist(capsys.readouterr().out)
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # so errors name the page's lines
            cell, name = padding + textwrap.dedent(block[2]), f"{page}-{len(padding)}"
            entry = len(cell), None, cell.splitlines(keepends=True), name
            monkeypatch.setitem(linecache.cache, name, entry)  # as a notebook keeps its cells
            exec(compile(cell, name, "exec"), vars(module))


@each_page
def test_the_shell_blocks_run_in_ci_or_name_real_scripts_and_options(page):
    ci = (ROOT / ".ci" / "run").read_text(encoding="utf-8").splitlines()
    for words in commands(page):
        match words:
            case ["make", target]:
                assert f"make {target}" in ci
            case ["pip", "install", requirement]:  # as .ci/check-install and `make test` do
                folder, *extras = re.findall(r"[^][,]+", requirement)
                assert folder == "." and {*extras} <= {*PROJECT["project"]["optional-dependencies"]}
            case ["python", script, *arguments]:
                source = (ROOT / script).read_text(encoding="utf-8")
                assert all(f'"{word}"' in source for word in arguments if word.startswith("--"))
            case _:
                pytest.fail(f"nothing checks {shlex.join(words)}")


@each_page
def test_relative_links_resolve(page):
    for path, anchor in LINK.findall(re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readmes_table_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(README), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES]
