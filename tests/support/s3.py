"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import fcntl
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.aws import KEYS
from support.programs import ROOT, eventually

BUCKET = "bucket"
_VERSION = "4.18"
_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


class S3:
    def __init__(self, url):
        self.url = url
        session = boto3.Session(KEYS["AWS_ACCESS_KEY_ID"], KEYS["AWS_SECRET_ACCESS_KEY"], region_name="us-west-2")
        config = Config(proxies={}, retries={"total_max_attempts": 1})
        self.client = session.client("s3", endpoint_url=url, config=config)

    def put(self, uri, content):
        self.client.put_object(**_place(uri), Body=content)

    def get(self, uri):
        return self.client.get_object(**_place(uri))["Body"].read()

    def delete(self, uri):
        self.client.delete_object(**_place(uri))

    def names(self, uri):
        """Of the objects below that prefix, relative to it."""
        bucket, prefix = _place(uri.rstrip("/") + "/").values()
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [found["Key"] for page in pages for found in page.get("Contents", [])]
        return sorted(key.removeprefix(prefix) for key in keys if not key.endswith("/"))

    def download(self, uri, folder):
        for name in self.names(uri):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.get(f"{uri.rstrip('/')}/{name}"))


def _place(uri):
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def server(folder):
    program, ports = _installed(), dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    flags = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]
    flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"]
    flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]  # or they are left in /tmp
    flags += [f"-{name}={port}" for name, port in ports.items()]
    s3, log = S3(f"http://127.0.0.1:{ports['s3.port']}"), folder / "log"

    def has_bucket():
        assert process.poll() is None, log.read_text()[-3000:]
        try:
            return s3.client.create_bucket(Bucket=BUCKET)
        except (BotoCoreError, ClientError):
            return False

    folder.mkdir(parents=True)
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder)
        for name, port in ports.items():  # no flag moves these sockets
            cleanup.callback(Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink, missing_ok=True)
        output = cleanup.enter_context(log.open("w"))
        process = subprocess.Popen([program, "server", *flags], cwd=folder, env=KEYS, stdout=output, stderr=output)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        eventually(has_bucket)
        yield s3


def _installed():
    prefix = ROOT / f".nox/seaweedfs-{_VERSION}"
    prefix.parent.mkdir(exist_ok=True)
    with (prefix.parent / "seaweedfs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in parallel
        if not (prefix / "ready").exists():
            from noxfile import install_from_conda_forge

            shutil.rmtree(prefix, ignore_errors=True)
            install_from_conda_forge(f"seaweedfs {_VERSION}.*", prefix)
            (prefix / "ready").touch()
    return prefix / "bin/weed"


def _free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
