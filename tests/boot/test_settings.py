import json

import pytest

from rlboot.specs.settings import Settings
from rlboot.specs.verdict import UsageError
from support.programs import rlboot


def test_values_are_trimmed_and_empty_means_unset():
    env = {"RLBOOT_PORT": " 99\r\n", "RLBOOT_REHEARSE": "True", "RLBOOT_SKIP": "GPU, open_files", "RLBOOT_TOKEN": " "}
    assert Settings.read(env) == Settings(port=99, rehearse=True, skip=frozenset({"gpu", "open-files"}))


@pytest.mark.parametrize("seconds", ["soon", "-1", "nan", "inf", "0"])
def test_every_bad_setting_is_named_at_once(seconds):
    with pytest.raises(UsageError, match=r"RLBOOT_PORT.*RLBOOT_JOIN_TIMEOUT.*RLBOOT_REHEARSE"):
        Settings.read({"RLBOOT_PORT": "70000", "RLBOOT_JOIN_TIMEOUT": seconds, "RLBOOT_REHEARSE": "maybe"})


def test_the_token_is_not_in_the_repr():
    assert "hunter2" not in repr(Settings(token="hunter2"))


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ([], {}, "no job to run"),
        (["train"], {"TRAIN_SCRIPT": "absent.py"}, "TRAIN_SCRIPT names 'absent.py'"),
        (["true"], {"RLBOOT_RANK": "0"}, "RLBOOT_NODES and RLBOOT_HEAD are not set"),
        (["true"], {"RLBOOT_PORT": "http"}, "RLBOOT_PORT"),
    ],
)
def test_bad_usage_is_64_and_still_leaves_a_report(tmp_path, arguments, env, words):
    done = rlboot(*arguments, env={**env, "RLBOOT_OUTPUT": str(tmp_path)})
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 64
    assert report["exit_code"] == 64
    assert report["outcome"] == "bad-usage"
    assert report["metrics"] == []
    assert words in done.stderr
    assert words in report["message"]
