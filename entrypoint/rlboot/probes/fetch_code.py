"""fetch_code.py ARCHIVE FOLDER REGION: unpack an archive, from S3 or a file. The answer is true, or what went wrong."""

import sys
import tarfile
import tempfile
from pathlib import Path

from rlboot.probes import answer


def unpack(archive: Path, folder: str) -> None:
    with tarfile.open(archive) as tar:
        # The filter refuses whatever would land or link outside the folder, and drops devices and set-uid bits.
        tar.extractall(folder, filter="data")


def fetch(source: str, folder: str, region: str) -> None:
    if not source.startswith("s3://"):
        return unpack(Path(source), folder)
    import boto3

    bucket, _, key = source.removeprefix("s3://").partition("/")
    with tempfile.NamedTemporaryFile() as download:
        boto3.client("s3", region_name=region or None).download_fileobj(bucket, key, download)
        download.flush()
        return unpack(Path(download.name), folder)


if __name__ == "__main__":
    try:
        fetch(*sys.argv[1:])
    except Exception as error:  # boto3, tarfile and the disk each have their own
        answer(f"{type(error).__name__}: {error}"[:500])
    else:
        answer(True)
