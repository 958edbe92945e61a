"""The marker files of SageMaker's checkpoint uploader."""

import json
from pathlib import Path

from rlboot.system import uploads


def sync(monkeypatch, folder):
    """Make this a job whose `folder` goes to S3."""
    monkeypatch.setattr(uploads, "CONFIG", folder / "checkpointconfig.json")
    uploads.CONFIG.write_text(json.dumps({"LocalPath": str(folder)}))


def begin(folder):
    for path in [path for path in folder.rglob("*") if path.is_file() and ".sagemaker-" not in path.name]:
        Path(f"{path}.sagemaker-uploading").touch()


def finish(folder):
    for path in list(folder.rglob("*.sagemaker-uploading")):
        path.rename(path.with_suffix(".sagemaker-uploaded"))


def upload(folder):
    begin(folder)
    finish(folder)
