import asyncio
import io
import json
import os
import tarfile

import pytest

from rlboot.platforms import Cluster
from rlboot.platforms.sagemaker import contract as sagemaker
from rlboot.platforms.sagemaker import hyperparameters
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.system.processes import Processes
from support import aws, packages
from support.facts import facts

TYPED = {"trainer.name": "my run", "trainer.resume": True, "+actor.lr": 1e-06, "data.files": ["a", "b"], "epochs": 3}
ENCODINGS = {
    "v2 frameworks": json.dumps,
    "v2 Estimator": str,
    "v3": lambda value: value if isinstance(value, str) else json.dumps(value),
}


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Live a node's part of the contract under a folder that stands for /opt/ml, and return its job and variables."""
    monkeypatch.setattr(sagemaker, "ML", tmp_path)
    monkeypatch.setattr(sagemaker, "say", lambda _note: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input/config").mkdir(parents=True)

    def node(given, *arguments, channels=(), **env):
        for name, content in {"hyperparameters": given, "inputdataconfig": {name: {} for name in channels}}.items():
            (tmp_path / f"input/config/{name}.json").write_text(json.dumps(content))
        env, cluster = {**os.environ, **env}, Cluster(2, 0, "algo-2", ("algo-2", "algo-1"))

        async def prepare():
            await sagemaker.SageMaker().prepare(cluster, facts(name="algo-2"), env, Processes())

        asyncio.run(prepare())
        return sagemaker.SageMaker().job(arguments, env), env

    return node


def archive(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return str(path)


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_hyperparameters_become_overrides_in_every_encoding(node, encode):
    given = {key: encode(value) for key, value in {**TYPED, "sagemaker_region": "x"}.items()}
    job, env = node(given, "train", TRAIN_SCRIPT="true first")
    assert [word.lower().replace("'", '"') for word in job[1:]] == [
        "first",
        "+actor.lr=1e-06",
        'data.files=["a", "b"]',
        "epochs=3",
        "trainer.name=my run",
        "trainer.resume=true",
    ]
    assert env["SM_HP_TRAINER_NAME"] == "my run"
    assert json.loads(env["SM_HPS"])["epochs"] == 3


def test_scripts_get_the_toolkits_variables_but_the_users_own_stand(node, tmp_path):
    _job, env = node({}, "true", channels=["train", "my-data"], SM_MODEL_DIR="/mine")
    assert [env[f"SM_{name}"] for name in ("CHANNEL_MY_DATA", "HOSTS", "CURRENT_HOST", "MASTER_ADDR", "MODEL_DIR")] == [
        f"{tmp_path}/input/data/my-data",
        '["algo-1", "algo-2"]',
        "algo-2",
        "algo-2",
        "/mine",
    ]


def test_a_packed_command_is_the_job(node):
    job, _env = node(hyperparameters.packed(["true", "a\nb", ""]), "train", TRAIN_SCRIPT="false")
    assert job[0].rpartition("/")[2] == "true"
    assert job[1:] == ["a\nb", ""]


def test_script_mode_fetches_from_s3_installs_the_requirements_and_passes_flags(node, moto, tmp_path):
    wheel = packages.wheel(tmp_path / "wheels", "needed", {"needed.py": ""})
    aws.client("s3").create_bucket(Bucket="bucket", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    source = archive(tmp_path / "a.tar.gz", {"src/test": "#!/bin/sh\n", "requirements.txt": str(wheel)})
    aws.client("s3").upload_file(source, "bucket", "job/sourcedir.tar.gz")
    given = {"sagemaker_program": "src/test", "sagemaker_submit_directory": "s3://bucket/job/sourcedir.tar.gz"}
    given = {key: json.dumps(value) for key, value in {**given, "epochs": 3, "a.b": "c"}.items()}
    job, env = node(given, "train", PIP_TARGET=str(tmp_path / "installed"), PIP_NO_INDEX="1")
    assert job == ["/bin/sh", f"{tmp_path}/code/src/test", "a.b=c", "--epochs", "3"]
    assert (tmp_path / "installed/needed.py").exists()
    assert env["PYTHONPATH"].startswith(f"{tmp_path}/code")


@pytest.mark.parametrize(
    ("files", "words"),
    [({"../escaped": ""}, "outside the destination"), ({"requirements.txt": "./absent.whl"}, "pip could not install")],
)
def test_code_that_cannot_be_used_is_bad_usage(node, tmp_path, files, words):
    with pytest.raises(VerdictError, match=words) as caught:
        node({"sagemaker_submit_directory": archive(tmp_path / "a.tar.gz", files)}, "true")
    assert caught.value.verdict.exit_code == 64
    assert (tmp_path / "escaped").exists() is False


def test_the_failure_file_has_no_secret(node, tmp_path):
    (path := tmp_path / "output/failure").parent.mkdir(exist_ok=True)
    path.write_text("No https://me:hunter2@host/x")
    sagemaker.SageMaker().record(Verdict("failed", 3, "Unknown.", evidence="redis://:hunter2@host"))
    assert path.read_text() == "No https://****@host/x\nfailed (exit 3): Unknown.\nredis://****@host\n"


def test_the_failure_file_has_the_cause_first_and_keeps_the_jobs_own_words(node, tmp_path):
    contract, path = sagemaker.SageMaker(), tmp_path / "output/failure"
    contract.record(Verdict("succeeded", 0, "Fine."))
    assert not path.exists()
    contract.record(Outcome.LOST.because("Lost node 1.", "Replace it.", cause="node-lost", evidence="x" * 9000))
    assert path.read_text().startswith("node-lost (exit 70): Lost node 1.")
    assert "Replace it." in path.read_text()[:1024]
    path.write_text("My own reason")
    contract.record(Verdict("failed", 3, "The cause is unknown."))
    assert path.read_text() == "My own reason\nfailed (exit 3): The cause is unknown.\n"
