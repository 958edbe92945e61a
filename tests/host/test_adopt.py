import os
import sys

import pytest

from rlbake.errors import BadInputError
from rlbake.image import adopt
from support.programs import write_program

NOISE = """echo "$@"; printf 'ANSWER {"python": "wrong"} and no newline'"""


def survey(tmp_path, monkeypatch, script):
    """With a `docker` that runs `script` in place of the image's Python."""
    write_program(tmp_path / "docker", f"#!/bin/sh\nshift 5\n{script}\n")
    (tmp_path / "ray.py").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return adopt._survey("image")


def test_no_other_output_of_the_image_is_taken_for_the_answer(tmp_path, monkeypatch):
    found = survey(tmp_path, monkeypatch, f'{NOISE}; {sys.executable} -S "$@"; {NOISE}; seq 100')
    assert found.python == sys.executable
    assert found.modules == ("ray",)


def test_an_image_whose_python_fails_is_refused_with_its_output(tmp_path, monkeypatch):
    with pytest.raises(BadInputError, match="has no Python") as caught:
        survey(tmp_path, monkeypatch, f"{NOISE}; exit 1")
    assert "no newline" in caught.value.details
