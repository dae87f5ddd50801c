"""The table of functions in docs/scipy.md. `python -m tests.scipy.listing` rewrites it."""

import importlib
import re
from pathlib import Path

import tape.scipy
from tape.ops.interop.originals import OWN_NAMES

PAGE = Path(__file__).parents[2] / "docs" / "scipy.md"
HEAD = "| module | differentiable names |\n| --- | --- |\n"


def table():
    root = Path(tape.scipy.__file__).parent
    paths = [path.relative_to(root).with_suffix("") for path in root.rglob("*.py")]
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    rows = []
    for module in sorted(name for name in modules if not re.search(r"(^|\.)_", name)):
        if names := OWN_NAMES[importlib.import_module(f"tape.scipy.{module}").__name__]:
            listed = ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
            rows.append(f"| `{module}` | {listed} |\n")
    return HEAD + "".join(rows)


def current_page():
    text = PAGE.read_text(encoding="utf-8")
    assert HEAD in text
    return re.sub(re.escape(HEAD) + r"(\|.*\n)*", lambda _: table(), text)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
