"""Whether a checkpoint of trl-grpo.sh is complete."""

import json

import pytest

from rltrain.trl.manifest import if_complete


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"sizes": {"weights": 3}}, {"ranks": 2}),
        ({"sizes": {"weights": 3, "weights.sagemaker-uploaded": 0}}, {"ranks": 2}),
        ({"sizes": {"weights": 4}}, None),
        ({"sizes": {"weights": 3, "optimizer": 3}}, None),
        ({}, None),
    ],
)
def test_each_file_must_be_whole_and_an_uploaders_markers_need_not_be_there(tmp_path, recorded, expected):
    (tmp_path / "weights").write_text("abc")
    (tmp_path / ".rlboot.json").write_text(json.dumps({"ranks": 2, **recorded}))
    assert if_complete(tmp_path) == expected
