"""The fork server, under the real Ray and verl."""

import json
import re

import pytest

from support.rehearsals import heads_log, rehearse

pytestmark = [pytest.mark.docker, pytest.mark.long]

REWARD = """
import json, os, huggingface_hub.constants

def compute_score(**sample):
    seen = {"is_forked": "RLBOOT_STUB" in os.environ, "judge": os.environ["JUDGE"]}
    print("SEEN", json.dumps(seen | {"home": huggingface_hub.constants.HF_HOME}))
    return 0.5
"""
DECLINED = "not using the fork server"


@pytest.mark.parametrize(
    ("exports", "is_forked", "home"),
    [("JUDGE=mine", True, "/root/.cache/huggingface"), ("JUDGE=mine HF_HOME=/tmp/hub", False, "/tmp/hub")],
)
def test_a_worker_has_the_scripts_exports_whether_or_not_it_is_forked(cuda, tmp_path, exports, is_forked, home):
    (reward := tmp_path / "mine.py").write_text(REWARD)
    job = f"export {exports}; grpo.sh reward.custom_reward_function.path=/mine.py trainer.total_training_steps=1"
    rehearse(out := tmp_path / "out", "--nodes=1", "-v", f"{reward}:/mine.py:ro", "--", "bash", "-c", job)
    (seen,) = set(re.findall(r"SEEN (\{.*?\})", heads_log(out)))
    assert json.loads(seen) == {"is_forked": is_forked, "judge": "mine", "home": home}
    assert heads_log(out).count(DECLINED) == (0 if is_forked else 1)
