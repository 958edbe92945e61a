import json
import signal
import subprocess
import sys
import time

import botocore.session
import pytest
from botocore.validate import validate_parameters
from hypothesis import given

from rlbake.errors import BadInputError
from rlbake.schedulers import follow
from rlbake.schedulers.base import LostSightError
from rlbake.schedulers.image import Launchable
from rlbake.schedulers.sagemaker import limits, request
from rlbake.schedulers.sagemaker.job import SageMakerJob
from rlboot.platforms.sagemaker import hyperparameters
from support import aws
from support.jobs import IMAGE, commands, job
from support.programs import RLBAKE, ROOT, rlbake

ROLE = f"arn:aws:iam::{aws.ACCOUNT}:role/job"
OPTIONS = request.Options("ml.p5.48xlarge", ROLE, "s3://bucket/runs")
SUBMIT = ["submit", "sagemaker", IMAGE, "--name=mine", "--instance=P5.48xlarge", f"--role={ROLE}", "--output=s3://b/r"]
EVERYTHING = ["--nodes=4", "--spot", "--time-limit=2h", "--subnet=subnet-1", "--security-group=sg-1", "-e", "A=b"]
EVERYTHING += [
    "--tag=team=a",
    "--channel=data=s3://bucket/gsm8k",
    "--channel=model=fsx://fs-0123456789abcdef0/abc/model",
]


def test_the_request_passes_botocore_and_moto(moto):
    wanted = json.loads(rlbake(*SUBMIT, *EVERYTHING, "--dry-run", "--", "grpo.sh", "a=b").stdout)
    model = botocore.session.Session().get_service_model("sagemaker")
    validate_parameters(wanted, model.operation_model("CreateTrainingJob").input_shape)
    assert moto.seen == []
    assert wanted["StoppingCondition"] == {"MaxRuntimeInSeconds": 7200, "MaxWaitTimeInSeconds": 14400}
    assert wanted["CheckpointConfig"] == {"S3Uri": "s3://b/r/mine/checkpoints", "LocalPath": "/opt/ml/checkpoints"}
    assert wanted["Environment"] == {"A": "b"}
    assert wanted["Tags"] == [{"Key": "team", "Value": "a"}]
    assert rlbake(*SUBMIT, *EVERYTHING, "--no-wait", "--", "grpo.sh", "a=b").stdout == "mine\n"
    assert rlbake("status", "mine").stdout.startswith("succeeded (exit 0)")
    created = aws.client("sagemaker").describe_training_job(TrainingJobName="mine")
    assert created["AlgorithmSpecification"]["ContainerArguments"] == ["grpo.sh", "a=b"]
    assert created["ResourceConfig"] == {"InstanceType": "ml.p5.48xlarge", "InstanceCount": 4, "VolumeSizeInGB": 200}


@given(commands)
def test_any_argument_arrives_unchanged(command):
    for words in (command, command * 30):
        limits.enforce(wanted := request.create_training_job(job(words), OPTIONS))
        direct = wanted["AlgorithmSpecification"].get("ContainerArguments")
        assert (direct or hyperparameters.unpacked(wanted["HyperParameters"])) == words
        assert hyperparameters.as_arguments(wanted.get("HyperParameters", {}), flags=False) == []


def test_a_command_past_the_limit_is_refused():
    with pytest.raises(BadInputError, match="250000 characters"):
        request.create_training_job(job(["x" * 250_001]), OPTIONS)


def test_every_broken_limit_is_named_before_anything_is_sent(moto):
    mistakes = ["--instance=ml.p5.48xlarg", "--role=job", "--output=bucket", "-e", f"HF_TOKEN={'hunter2' * 80}"]
    done = rlbake(*SUBMIT, *mistakes, "--channel=a b=s3://b", "--", "grpo.sh")
    expected = ["Did you mean ml.p5.48xlarge", "RoleArn", "S3OutputPath", "Environment.HF_TOKEN is 560", "ChannelName"]
    assert done.returncode == 64
    assert moto.seen == []
    assert "hunter2" not in done.stderr
    assert [words for words in expected if words not in done.stderr] == []


@pytest.mark.parametrize(
    ("nodes", "instance", "has_efa", "warns"),
    [
        (2, "ml.p5.48xlarge", False, True),
        (2, "ml.g6e.12xlarge", None, True),
        (2, "ml.p5.48xlarge", True, False),
        (1, "ml.p5.48xlarge", False, False),
        (2, "ml.g6e.xlarge", False, False),
    ],
)
def test_several_efa_instances_want_an_image_with_efa(nodes, instance, has_efa, warns):
    found = request.warnings(
        job(nodes=nodes, image=Launchable(IMAGE, has_efa=has_efa)), request.Options(instance, "", "")
    )
    assert any("--efa" in warning for warning in found) is warns


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setattr(SageMakerJob, "seconds_between_looks", 0)
    monkeypatch.setattr(SageMakerJob, "log_lag", 0)
    return SageMakerJob("us-west-2", "mine")


def describing(moto, *states):
    """moto's jobs are complete at once, so these answers are written in the API's format."""
    base = {"TrainingJobName": "mine", "OutputDataConfig": {"S3OutputPath": "s3://b/r"}}
    answers = iter(states)

    def intercept(call):
        if aws.operation(call) == "DescribeTrainingJob":
            state = next(answers, states[-1])
            return state() if callable(state) else (200, base | state)
        return None

    moto.intercept = intercept


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ({"TrainingJobStatus": "Completed"}, 0),
        ({"TrainingJobStatus": "Stopped"}, 143),
        ({"TrainingJobStatus": "Failed", "FailureReason": "AlgorithmError: node-lost (exit 70): Lost node 1."}, 70),
        ({"TrainingJobStatus": "Failed", "FailureReason": "AlgorithmError: mine, exit code: 256, exit code: 3"}, 3),
        ({"TrainingJobStatus": "Failed", "FailureReason": "CapacityError: Unable to provision."}, 1),
    ],
)
def test_each_log_line_is_shown_once_and_the_jobs_result_is_the_exit_code(moto, mine, capsys, ending, code):
    logs, where = aws.client("logs"), {"logGroupName": "/aws/sagemaker/TrainingJobs"}

    def logging(message):
        def answer():
            if message == "first":
                logs.create_log_group(**where)
                logs.create_log_stream(**where, logStreamName="mine/algo-1-1767225600")
            event = {"timestamp": int(time.time() * 1000), "message": message}
            logs.put_log_events(**where, logStreamName="mine/algo-1-1767225600", logEvents=[event])
            return 200, {"TrainingJobStatus": "InProgress"}

        return answer

    hiccup = lambda: aws.error("ValidationException")  # noqa: E731
    describing(moto, {"TrainingJobStatus": "InProgress"}, logging("first"), hiccup, logging("second"), ending)
    assert follow.until_it_ends(mine, sys.stdout).exit_code == code
    assert capsys.readouterr().out == "algo-1 | first\nalgo-1 | second\n"


def test_ctrl_c_says_how_to_stop_the_job(moto):
    describing(moto, {"TrainingJobStatus": "InProgress", "SecondaryStatus": "Training"})
    with subprocess.Popen(
        [*RLBAKE, *SUBMIT, "--", "grpo.sh"], stderr=subprocess.PIPE, text=True, cwd=ROOT / "tests"
    ) as it:
        assert any("running: Training" in line for line in it.stderr)
        it.send_signal(signal.SIGTERM)  # a test run in the background has SIGINT ignored; rlbake treats both alike
        assert "rlbake stop sagemaker://us-west-2/mine" in it.stderr.read()
    assert it.returncode == 130


def test_a_denial_names_the_action_that_aws_names(moto):
    moto.intercept = lambda _call: aws.error("AccessDeniedException", "not authorized to perform: iam:PassRole on x")
    done = rlbake(*SUBMIT, "--", "grpo.sh")
    assert done.returncode == 1
    assert "AWS denied iam:PassRole." in done.stderr


@pytest.mark.parametrize(
    ("flag", "words"), [("--time-limit=40d", "over 28 days"), ("--instance=ml.p6e-gb200.36xlarge", "CPUs are Arm")]
)
def test_the_limits_that_the_apis_model_leaves_out(flag, words):
    assert words in rlbake(*SUBMIT, flag, "--dry-run").stderr


def test_a_training_plan_and_a_loose_model_are_flags():
    plan = f"arn:aws:sagemaker:us-west-2:{aws.ACCOUNT}:training-plan/ours"
    wanted = json.loads(rlbake(*SUBMIT, f"--training-plan={plan}", "--no-compress", "--dry-run").stdout)
    assert (wanted["ResourceConfig"]["TrainingPlanArn"], wanted["OutputDataConfig"]["CompressionType"]) == (
        plan,
        "NONE",
    )


def test_a_job_that_waits_says_why(moto, mine):
    waiting = {"SecondaryStatus": "Pending", "SecondaryStatusTransitions": [{"StatusMessage": "Waiting for capacity"}]}
    describing(moto, {"TrainingJobStatus": "InProgress", **waiting})
    assert str(mine.status()) == "pending: Pending: Waiting for capacity"


def test_a_job_that_is_out_of_sight_has_not_failed(moto, mine, monkeypatch):
    denied = lambda: aws.error("AccessDeniedException")  # noqa: E731
    describing(moto, {"TrainingJobStatus": "InProgress"}, denied)
    monkeypatch.setattr(follow, "_SECONDS_OUT_OF_SIGHT", 0.1)
    with pytest.raises(LostSightError, match="may still be running"):
        follow.until_it_ends(mine, None)
    assert rlbake(*SUBMIT, "--no-wait", "--", "grpo.sh").returncode == 0
    assert rlbake("status", "mine", "--wait").returncode == 76
    assert [each["state"] for each in json.loads(rlbake("jobs", "--json").stdout)] == ["unknown"]
