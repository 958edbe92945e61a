"""What is baked can earn verl's own reward."""

import importlib.util
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrain.data import DataError
from support.tables import ROWS, baked, lines, table, truths

SCORES = Path(importlib.util.find_spec("verl").origin).with_name("utils") / "reward_score"
REWARDS = {
    "openai/gsm8k": (runpy.run_path(str(SCORES / "gsm8k.py"))["compute_score"], "So #### {}"),
    "DigitalLearningGmbH/MATH-lighteval": (
        runpy.run_path(str(SCORES / "math_reward.py"))["compute_score"],
        "\\boxed{{{}}}",
    ),
}


def earns(row, answer):
    reward, response = REWARDS[row["data_source"]]
    return reward(response.format(answer), row["reward_model"]["ground_truth"]) == 1


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (",", ["$18", "007", "1e3", "#### 18.", "\u22125", "+2", ".5", "1 200", "-0"], "18 7 1000 18 -5 2 0.5 1200 0"),
        (",", ["The answer is 18.", "€1,200.50", "$4$", "-$3", "1,125"], "18 1200.5 4 -3 1125"),
        (";", ["3,5", "1,125", "1.500", "1.234,50"], "3.5 1.125 1500 1234.5"),
        (";", ["3.5", "1,125", "1.500"], "3.5 1125 1.5"),
        ("\t", ["0,25", "1,125"], "0.25 1.125"),
    ],
)
def test_a_number_is_read_as_the_file_means_it_and_switches_no_reward(tmp_path, separator, cells, numbers):
    rows, _said = baked(tmp_path, "a.csv", table([ROWS[0], *(("Q", cell) for cell in cells)], separator))
    assert {row["data_source"] for row in rows} == {"openai/gsm8k"}
    assert truths(rows) == numbers.split()


@pytest.mark.parametrize(
    "cell",
    [
        "50%",
        "3,5",
        "18 dollars",
        "#DIV/0!",
        "NaN",
        "1.23457E+11",
        "02-Jan",
        "N/A",
        "01101",
        "0.30000000000000004",
        "(5)",
        "3-",
        "7 (approx.)",
    ],
)
def test_a_number_in_disguise_is_refused_by_its_line(tmp_path, cell):
    with pytest.raises(DataError, match=r"a\.csv line 6: the answer ends in"):
        baked(tmp_path, "a.csv", table([*ROWS, ("Q", cell)]))


@pytest.mark.parametrize("truth", [3, 3.0, "003", "$3", "#### 3"])
def test_verls_own_rows_are_made_to_work(tmp_path, truth):
    row = {"Prompt": [{"from": "human", "value": "Q"}], "Data_Source": "openai/gsm8k"}
    rows, said = baked(tmp_path, "a.jsonl", lines(*[row | {"Reward_Model": {"ground_truth": truth}}] * 2))
    assert rows[0]["prompt"] == [{"role": "user", "content": "Q"}]
    assert earns(rows[0], "3")
    assert "a.jsonl line 1" in said


# Each cell, with the answer that a model would give for it.
amounts = st.decimals(-9999, 99999, places=2).map(lambda n: (n, f"{abs(n).normalize() if not n else n.normalize():f}"))
answers = st.one_of(
    st.tuples(amounts, st.sampled_from(["{}", "{:,}", "${}", "#### {}.", "Add.\n#### {:,}", "{} dollars", "{}%"])).map(
        lambda pair: (pair[1].format(pair[0][0]), pair[0][1])
    ),
    st.sampled_from(
        [("007", "7"), ("Paris", "Paris"), (r"$\frac{1}{2}$", r"\frac{1}{2}"), (r"So $\boxed{x^{2}}$.", "x^{2}")]
    ),
    st.text("ax{}\\$#+ ", min_size=1, max_size=6).map(lambda text: (text, None)),
)
texts = st.text("ab,;\t|\"' \né", max_size=8).map(lambda text: f"q{text}q")


@given(
    st.lists(st.tuples(texts, answers, texts | st.just("")), min_size=2, max_size=4),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_in_any_table_that_is_accepted_each_answer_earns_its_reward_and_no_cell_is_lost(
    tmp_path_factory, rows, separator, own
):
    cells = [("Question", "Answer", "Note"), *((question, cell, note) for question, (cell, _right), note in rows)]
    try:
        made, said = baked(tmp_path_factory.mktemp("table"), "a.csv", table(cells, separator), "mine" * own)
    except DataError as error:
        assert "line" in error.cause  # noqa: PT017
        return
    for row, (question, (cell, right), note) in zip(made, rows, strict=True):
        assert row["prompt"][0]["content"].startswith(question)
        if own:
            assert ((truths([row])[0] or "").strip(), row["extra_info"]["Note"]) == (cell.strip(), note)
        else:
            assert earns(row, right or truths([row])[0]) or "word for word" in said
            assert not note or "'Note' is not used" in said


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ("The answer is B", "B"),
        ("x^2.", "x^2"),
        (r"\$18.90", "18.90"),
        ("2e+1", "2e+1"),
        ("**18**", "18"),
        ("2xy", "2xy"),
    ],
)
def test_among_text_a_right_answer_earns_the_reward(tmp_path, cell, answer):
    rows, _said = baked(tmp_path, "a.csv", table([ROWS[0], ("Q", cell), ("Q", "x+1")]))
    assert earns(rows[0], answer)
