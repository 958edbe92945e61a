import json
import time

import pytest

from rlboot.explain.explainer import explain_text
from rlboot.util.redaction import is_secret, redacted, redacted_data
from support.nodes import Nodes

TOKEN = "hf_" + "Fake0" * 7
SIGNED = "https://b.example/k?X-Amz-Credential=hunter2%2Fs3&X-Amz-Expires=3600&X-Amz-Signature=hunter2"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("'https://me:hunter2@host/x'", "'https://****@host/x'"),
        ("redis://:hunter2@host:6379", "redis://****@host:6379"),
        ("https://hunter2@host/x@main", "https://****@host/x@main"),
        ("postgres://me:hun@ter2@host/db", "postgres://****@host/db"),
        ("s3://id:hun/ter2@bucket/x", "s3://****@bucket/x"),
        ("me:hunter2@git.example/x", "****@git.example/x"),
        (SIGNED, SIGNED.replace("hunter2%2Fs3", "****").replace("hunter2", "****")),
        ("https://a.example/c?sv=2022&sig=hunter2%3D", "https://a.example/c?sv=2022&sig=****"),
        ("https://a.example/c?key=hunter2", "https://a.example/c?key=****"),
        ("serve --api-key hunter --port 1", "serve --api-key **** --port 1"),
        ("ARGS=--api-key=hunter2", "ARGS=--api-key=****"),
        ("['serve', '--api-key', 'hunter2']", "['serve', '--api-key', '****']"),
        ("+judge.api_key='hunter 2' x=1", "+judge.api_key='****' x=1"),
        ('{"password": "hunter", "n": 1}', '{"password": "****", "n": 1}'),
        ("Authorization: Basic aHVudGVy", "Authorization: Basic ****"),
        (f"Invalid user token {TOKEN}.", "Invalid user token ****."),
    ],
)
def test_a_secret_is_hidden_and_the_rest_is_kept(text, shown):
    assert redacted(text) == shown
    assert redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "data.prompt_key=question data.reward_fn_key=data_source actor.ppo_max_token_len_per_gpu=16384",
        "docker://registry:5000/a@sha256:0f docker://a:v1@sha256:0f ssh://git@host/a https://host:8443/a@main",
        "KeyError: 'reward1' InvalidTokenError: 401x full_key: actor.lr2",
        "Write -e HF_TOKEN=VALUE. Or HF_TOKEN=$HF_TOKEN, or --token ${MINE} ${WANDB_API_KEY:+,wandb}",
        "Unexpected token: name. No credentials: set some. --use-auth --port 1",
        "hf_tokenizer task-0123456789012345678901234 http://localhost:$PORT/v1",
    ],
)
def test_plain_text_is_unchanged(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    "name", ["HF_TOKEN_2", "DB_PASS", "PGPASSWORD", "MYSQL_PWD", "AUTHORIZATION", "JUDGE_KEY", "AWS_ACCESS_KEY_ID"]
)
def test_the_value_of_a_secret_variable_is_hidden_wherever_it_stands(name, monkeypatch):
    monkeypatch.setenv(name, "hunter")
    assert redacted("refused hunter, not hunters") == f"refused ${name}, not hunters"


@pytest.mark.parametrize(
    "setting",
    [
        *("MAX_TOKEN_LEN=4096", "EOS_TOKEN_ID=151645", "PAD_TOKEN=pad", "TOOL_TOKEN=<tool>", "PROMPT_KEY=prompt"),
        *("TOKENIZER=Qwen/Qwen3", "RAY_AUTH_MODE=token", "HF_TOKEN_PATH=/t", "USE_AUTH=true", "PASS_AT=1,8", "PWD=/a"),
    ],
)
def test_a_setting_that_only_sounds_secret_is_not(setting):
    assert not is_secret(*setting.split("="))


def test_a_credential_in_json_is_secret():
    assert is_secret("GCP_CREDENTIALS", '{"type": "fake"}')


def test_a_manifests_references_to_secrets_are_kept():
    manifest = {"secretKeyRef": {"name": "mine", "key": "hf"}, "secretName": "mine", "topologyKey": "zone"}
    assert redacted_data(manifest) == manifest


@pytest.mark.parametrize("unit", ["a", "a.", "://a:", "a=", "--key ", "a:b", "sk-", "eyJ", "token: '"])
def test_a_long_line_takes_little_time(unit):
    started = time.process_time()
    redacted(unit * (100_000 // len(unit)))
    assert time.process_time() - started < 2


@pytest.mark.parametrize("password", ["hunter2", "hunter2" * 200], ids=["short", "longer than the evidence"])
@pytest.mark.parametrize(
    "line", ["FileNotFoundError: [Errno 2] No such file or directory: '{}'", "{} CUDA out of memory"]
)
def test_evidence_has_no_secret(line, password):
    evidence = explain_text(line.format(f"https://me:{password}@host/x")).evidence
    assert "https://****" in evidence
    assert "hunter2" not in evidence


def test_only_the_jobs_own_output_has_its_secrets(tmp_path):
    error = f"FileNotFoundError: [Errno 2] No such file or directory: '{SIGNED}' $DB_PASS $JUDGE_KEY"
    (tmp_path / "job.sh").write_text(f'echo "{error}"\nexit 3')
    with Nodes(tmp_path) as nodes:
        node = nodes.start("JUDGE_KEY=hunter2-b bash job.sh", DB_PASS="hunter2-a")
        assert "$DB_PASS ****" in node.report["evidence"]
        assert "hunter2" not in json.dumps(node.report)
        assert [line[:17] for line in node.log.splitlines() if "hunter2" in line] == ["FileNotFoundError"]
