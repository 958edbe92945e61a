import sys

import pytest

from benchmarks.table import NEVER, Row, Target
from support.programs import ROOT, run


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (
            Row("a", "s", [3, 1, 2], "b", [4, 4, 9], Target(0.6, is_ratio=True)),
            "2 s (1 to 3)|b: 4 s (4 to 9)|0.5x|≤ 0.6x|yes",
        ),
        (Row("a", "s", [3], "b", [4], Target(0.6, is_ratio=True)), "3 s|b: 4 s|0.75x|≤ 0.6x|**no**"),
        (Row("a", "s", [2], "b", [NEVER], Target(3)), "2 s|b: did not end||≤ 3 s|yes"),
        (Row("a", "MB/s", [49], target=Target(50, is_floor=True)), "49 MB/s|||≥ 50 MB/s|**no**"),
    ],
)
def test_a_row_has_medians_a_ratio_and_a_verdict(row, cells):
    assert "|".join(row.cells()[1:]) == cells


def test_256_simulated_nodes_gather_and_get_their_verdict():
    done = run(sys.executable, "-m", "benchmarks", "scale", "--runs=1", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "| Gather and verdict at 256" in done.stdout
