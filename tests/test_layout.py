"""A package imports only from those before it in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ORDER = ["", *re.findall(r"^\| `(\w+)/` \|", Path("docs/architecture.md").read_text(), re.MULTILINE)]
"""The root modules come first."""
ENTRY_POINTS = {Path("trl_search/__init__.py"), Path("trl_search/__main__.py")}
SOURCES = sorted(set(Path("trl_search").rglob("*.py")) - ENTRY_POINTS)
BANNED = {
    "search": r"torch|os|pathlib|trl_search\.answers",
    "exports": r"trl_search\.(sampling|problems)\.config",
    "packing": r"trl_search\.(builder|exports|record)",
}


def imports(source):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def faults(package, source):
    def is_later(name):
        first, inner, *_ = *name.split("."), ""
        if first != "trl_search" or Path(first, f"{inner}.py").exists():
            return False
        return inner not in ORDER[1 : ORDER.index(package) + 1]

    banned = rf"(unittest|{BANNED.get(package, 'unittest')})\b"
    return [name for name in imports(source) if is_later(name) or re.match(banned, name)]


def test_no_import_goes_against_the_order():
    found = {path: faults(path.parts[1] if len(path.parts) > 2 else "", path.read_text()) for path in SOURCES}
    assert len(found) > 50 and {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("", "import trl_search.answers.check"),
        ("answers", "def late():\n    from trl_search.problems import problem"),
        ("engines", "from trl_search import SearchRun"),
        ("search", "from trl_search.answers.check import check_answer"),
        ("packing", "from unittest.mock import patch"),
    ],
)
def test_one_that_did_would_be_found(package, source):
    assert faults(package, source)
