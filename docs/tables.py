"""Fill the docs' generated tables from the code: python docs/tables.py"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path

from rlbake.image import targets
from rlboot.explain.causes import CAUSES
from rlboot.platforms import PLATFORMS
from rlboot.preflight import checks, devices, fixes
from rlboot.specs.settings import Settings, variable_of
from rlboot.specs.verdict import Outcome
from rlboot.trainers import KINDS

PAGES = [Path(__file__).parents[1] / "README.md", *sorted(Path(__file__).parent.glob("*.md"))]
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


TABLES = {
    "targets": _table(
        ["Target", "Aliases", "Stack", "Hardware", "Verified"],
        (
            [_code(t.name), _code(*t.aliases), t.description, t.hardware, targets.VERIFIED[t.verified]]
            for t in targets.all_targets()
        ),
    ),
    "platforms": _table(
        ["Platform", "Markers", "Size, rank and head"],
        ([_code(platform.name), _code(*platform.markers) or "none", platform.summary] for platform in PLATFORMS),
    ),
    "exit-codes": _table(
        ["Code", "Outcome", "Meaning"],
        ([str(outcome.exit_code), _code(outcome.label), outcome.meaning] for outcome in Outcome),
    ),
    "settings": _table(
        ["Variable", "Default", "Meaning"],
        ([_code(variable_of(f.name)), f.metadata["default"], f.metadata["meaning"]] for f in fields(Settings)),
    ),
    "fixes": _table(["Name", "What it does"], ([_code(fix.name), fix.meaning] for fix in fixes.FIXES)),
    "checks": _table(
        ["Name", "When"],
        (
            *([_code(check.name), check.meaning] for check in checks.CHECKS),
            *([_code(name), test.meaning] for name, test in devices.TESTS.items()),
        ),
    ),
    **{
        name: _table(["Name", "What it does"], ([_code(check), meaning] for check, meaning in kind.checks.items()))
        for name, kind in KINDS.items()
    },
    "causes": _table(["Id", "What happened", "Fix"], ([_code(c.id), c.summary, c.fix] for c in CAUSES)),
}


def filled(page: Path) -> str:
    return _BLOCK.sub(lambda block: block[1] + TABLES[block[2]] + block[3], page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
