"""What SageMaker does with one training job, from its first download to its last upload."""

import io
import json
import re
import tarfile
import time
from contextlib import suppress

from support.aws import ACCOUNT, KEYS
from support.hosts import LAG_SECONDS, Hosts

REGION = KEYS["AWS_DEFAULT_REGION"]
_GRACE_SECONDS = 120
_UPLOADING, _UPLOADED = ".sagemaker-uploading", ".sagemaker-uploaded"
_MESSAGES = {
    "Starting": "Preparing the instances for training",
    "Downloading": "Downloading the training image",
    "Training": "Training image download completed. Training in progress.",
    "Stopping": "Stopping the training job",
    "Uploading": "Uploading generated training model",
    "Completed": "Training job completed",
    "Failed": "Training job failed",
    "Stopped": "Training job stopped",
    "MaxRuntimeExceeded": "Training job runtime exceeded MaxRuntimeInSeconds provided",
}


class TrainingJob:
    def __init__(self, request, image, folder, s3, background):
        self.request, self.name, self.s3, self.background = request, request["TrainingJobName"], s3, background
        self.arn = f"arn:aws:sagemaker:{REGION}:{ACCOUNT}:training-job/{self.name}"
        self.hosts, self.created, self.stopped_as = Hosts(image), time.time(), None
        count = request["ResourceConfig"]["InstanceCount"]
        self.disks = [folder / f"algo-{number + 1}" for number in range(count)]
        self.state = {"TrainingJobArn": self.arn, "CreationTime": self.created, "SecondaryStatusTransitions": []}
        self._enter("Starting", TrainingJobStatus="InProgress")

    def describe(self):
        status = self.state["TrainingJobStatus"]
        stopping = {"TrainingJobStatus": "Stopping"} if self.stopped_as and status == "InProgress" else {}
        return self.request | self.state | stopping

    def streams(self):
        """The log events that CloudWatch has by now. It has no empty ones, and spells out control characters."""
        streams, horizon = {}, time.time() - LAG_SECONDS
        for disk, host in zip(self.disks, self.hosts, strict=False):
            for at, line in list(host.lines):
                if at < horizon and (text := line.decode(errors="replace").removesuffix("\n")):
                    message = re.sub(r"[\0-\37]", lambda found: f"#{ord(found[0]):03o}", text)
                    times = {"timestamp": int(at * 1000), "ingestionTime": int((at + LAG_SECONDS) * 1000)}
                    name = f"{self.name}/{disk.name}-{int(self.created)}"
                    streams.setdefault(name, []).append({"message": message, **times})
        return streams

    def run(self):
        try:
            self._enter("Downloading", TrainingStartTime=time.time())
            uploaders = [uploader for disk in self.disks for uploader in self._prepare(disk)]
            with self.hosts:
                for disk in self.disks:
                    self._start(disk)
                self._enter("Training")
                reason = self._train(lambda: [uploader.sync() for uploader in uploaders])
                self._enter("Uploading")
                artifacts = {"S3ModelArtifacts": self._upload("model", "model")}
                self._upload("output/data", "output")
                if self.stopped_as and not reason:
                    self._end(self.stopped_as, "Stopped", ModelArtifacts=artifacts)
                elif reason:
                    self._end("Failed", "Failed", ModelArtifacts=artifacts, FailureReason=reason)
                else:
                    self._end("Completed", "Completed", ModelArtifacts=artifacts)
        except Exception as error:
            self._end("Failed", "Failed", FailureReason=f"InternalServerError: {error!r}")
            raise

    def _enter(self, stage, **more):
        now = time.time()
        past = [{"EndTime": now} | each for each in self.state["SecondaryStatusTransitions"]]
        transitions = [*past, {"Status": stage, "StartTime": now, "StatusMessage": _MESSAGES[stage]}]
        more |= {"SecondaryStatus": stage, "SecondaryStatusTransitions": transitions, "LastModifiedTime": now}
        self.state = self.state | more

    def _end(self, stage, status, **more):
        seconds = round(time.time() - self.state["TrainingStartTime"]) or 1
        more |= {"TrainingEndTime": time.time(), "TrainingTimeInSeconds": seconds, "BillableTimeInSeconds": seconds}
        self._enter(stage, TrainingJobStatus=status, **more)

    def _prepare(self, disk):
        hosts, kind = sorted(disk.name for disk in self.disks), self.request["ResourceConfig"]["InstanceType"]
        group = {"instance_group_name": "homogeneousCluster", "instance_type": kind, "hosts": hosts}
        resources = {"current_host": disk.name, "current_instance_type": kind, "hosts": hosts}
        resources |= {"current_group_name": "homogeneousCluster", "instance_groups": [group]}
        channels, mode = {}, self.request["AlgorithmSpecification"]["TrainingInputMode"]
        for channel in self.request.get("InputDataConfig", []):
            name, source = channel["ChannelName"], channel["DataSource"]["S3DataSource"]
            channels[name] = {"TrainingInputMode": mode, "S3DistributionType": "FullyReplicated"}
            self.s3.download(source["S3Uri"], disk / "input/data" / name)
        for name in ("input/config", "output/data"):
            (disk / name).mkdir(parents=True)
        for name, content in {
            "resourceconfig": resources | {"network_interface_name": "eth0"},
            "hyperparameters": self.request.get("HyperParameters", {}),
            "inputdataconfig": channels,
            "checkpointconfig": self.request.get("CheckpointConfig", {}),
        }.items():
            (disk / f"input/config/{name}.json").write_text(json.dumps(content))
        checkpoints = self.request.get("CheckpointConfig")
        return [Uploader(self.s3, checkpoints["S3Uri"], disk / "checkpoints")] if checkpoints else []

    def _start(self, disk):
        algorithm = self.request["AlgorithmSpecification"]
        entrypoint = algorithm.get("ContainerEntrypoint", [])
        arguments = algorithm.get("ContainerArguments", [] if entrypoint else ["train"])
        env = {"TRAINING_JOB_NAME": self.name, "TRAINING_JOB_ARN": self.arn, "AWS_REGION": REGION}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", **self.request.get("Environment", {})}
        folders = {f"/opt/ml/{name}": disk / name for name in ("input", "model", "output")}
        if checkpoints := self.request.get("CheckpointConfig"):
            folders[checkpoints.get("LocalPath", "/opt/ml/checkpoints")] = disk / "checkpoints"
        self.hosts.start(disk.name, entrypoint, arguments, env, folders)

    def _train(self, sync):
        """Returns the FailureReason, if there is one. A job that is being stopped may exit as it likes."""
        hosts, limit = self.hosts, time.time() + self.request["StoppingCondition"].get("MaxRuntimeInSeconds", 86400)
        self.background.until(
            lambda: hosts.have_ended() or hosts.failure_is_noticed() or self.stopped_as or time.time() > limit, sync
        )
        failed = hosts.first_failed()
        if not hosts.have_ended():
            if not failed:
                self.stopped_as = self.stopped_as or "MaxRuntimeExceeded"
                self._enter("Stopping")
            hosts.signal("TERM")
            grace = time.time() + _GRACE_SECONDS
            self.background.until(lambda: hosts.have_ended() or time.time() > grace, sync)
            hosts.signal("KILL")
            self.background.until(hosts.have_ended)
        if not failed:
            return None
        file = self.disks[hosts.index(failed)] / "output/failure"
        text = file.read_text(errors="replace") if file.exists() else ""
        return f"AlgorithmError: {text}, exit code: {failed.exit_code}"[:1024]

    def _upload(self, folder, name):
        """All hosts' files go to one place. An empty folder gives no object."""
        output = self.request["OutputDataConfig"]
        uri = f"{output['S3OutputPath'].rstrip('/')}/{self.name}/output/{name}"
        files = {name: path for disk in self.disks for name, path in _files(disk / folder).items()}
        if output.get("CompressionType") == "NONE":
            for name, path in files.items():
                self.s3.put(f"{uri}/{name}", path.read_bytes())
            return uri
        if files:
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
                for name, path in files.items():
                    archive.add(path, name)
            self.s3.put(f"{uri}.tar.gz", packed.getvalue())
        return f"{uri}.tar.gz"


class Uploader:
    """Nothing is uploaded once the job has ended: SageMaker does not promise that."""

    def __init__(self, s3, uri, folder):
        self.s3, self.uri, self.folder = s3, uri.rstrip("/"), folder
        s3.download(uri, folder)
        self.uploaded, self.due = self._versions(), {}

    def sync(self):
        with suppress(FileNotFoundError):  # the job deletes files meanwhile
            versions = self._versions()
            for name in self.uploaded.keys() - versions.keys():
                self.s3.delete(f"{self.uri}/{name}")
                del self.uploaded[name]
            self.due = {name: due for name, due in self.due.items() if name in versions}
            for name, version in versions.items():
                if version != self.uploaded.get(name):
                    self._advance(name, version)

    def _advance(self, name, version):
        uploading, uploaded = (self.folder / (name + suffix) for suffix in (_UPLOADING, _UPLOADED))
        if name not in self.due:
            uploaded.unlink(missing_ok=True)
            uploading.touch()
            self.due[name] = time.time() + LAG_SECONDS
        elif time.time() > self.due[name]:
            self.s3.put(f"{self.uri}/{name}", (self.folder / name).read_bytes())
            self.uploaded[name] = version
            del self.due[name]
            uploading.unlink(missing_ok=True)
            uploaded.touch()

    def _versions(self):
        files = _files(self.folder).items()
        stats = {name: path.stat() for name, path in files if not name.endswith((_UPLOADING, _UPLOADED))}
        return {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()}


def _files(folder):
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
