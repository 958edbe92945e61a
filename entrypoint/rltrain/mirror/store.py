"""The bucket. Below a step's prefix lie its files, and for each node a manifest that it wrote after its share.

    .rlboot-SAVE-1-of-4.json    {"owner": "…", "files": {"data.pt": {"size": 1492, "sha256": "…"}}}

That is a stored format: add keys only, each with a default.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rlboot.specs.events import Part
from rlboot.util.records import decode

ERRORS = (Boto3Error, BotoCoreError, ClientError)
FILES_AT_ONCE = 4  # boto3 moves ten pieces of each at a time
_STEP = re.compile(r"(?:global_step_|checkpoint-)(\d+)")
_MANIFEST = re.compile(r"\.rlboot-(\w+)-\d+-of-(\d+)\.json")
_CHUNK_BYTES = 8 * 1024 * 1024

Progress = Callable[[int], None]


@dataclass(frozen=True)
class Stamp:
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path, progress: Progress = lambda _size: None) -> "Stamp":
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
                progress(len(chunk))
            return cls(file.tell(), digest.hexdigest())


@dataclass(frozen=True)
class Manifest:
    files: dict[str, Stamp] = field(default_factory=dict)
    owner: str = ""


@dataclass(frozen=True)
class StoredStep:
    prefix: str
    number: int
    sizes: dict[str, int]  # of all its objects

    @property
    def name(self) -> str:
        return self.prefix.rpartition("/")[2]

    @property
    def saves(self) -> dict[str, list[str]]:
        """The manifests of each."""
        found: dict[str, list[str]] = {}
        for manifest in filter(None, map(_MANIFEST.fullmatch, self.sizes)):
            found.setdefault(manifest[1], []).append(manifest[0])
        return found

    @property
    def manifests(self) -> list[str]:
        """Empty unless every node has finished."""
        return next((names for names in self.saves.values() if names[0].endswith(f"-of-{len(names)}.json")), [])


class Store:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._bucket, _, self._root = f"{uri}/".removeprefix("s3://").partition("/")
        retries = {"mode": "standard", "total_max_attempts": 4}
        config = Config(connect_timeout=5, read_timeout=20, retries=retries, max_pool_connections=10 * FILES_AT_ONCE)  # type: ignore[arg-type]
        self._client = boto3.Session().client("s3", config=config)

    def sizes(self, prefix: str) -> dict[str, int]:
        """Of the objects below that prefix, by their names from there."""
        start = f"{self._root}{prefix}/"
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=start)
        found = (each for page in pages for each in page.get("Contents", ()))
        return {each["Key"].removeprefix(start): each["Size"] for each in found if not each["Key"].endswith("/")}

    def steps(self, prefix: str) -> list[StoredStep]:
        """The newest first."""
        steps: dict[str, StoredStep] = {}
        for path, size in self.sizes(prefix).items():
            step, _, name = path.partition("/")
            if found := _STEP.fullmatch(step):
                steps.setdefault(step, StoredStep(f"{prefix}/{step}", int(found[1]), {})).sizes[name] = size
        return sorted(steps.values(), key=lambda step: -step.number)

    def manifest(self, step: StoredStep) -> Manifest:
        """All nodes' together. Raises ValueError if one is damaged."""
        bodies = (self._client.get_object(**self._place(f"{step.prefix}/{name}"))["Body"] for name in step.manifests)
        parts = [decode(Manifest, json.load(body)) for body in bodies]
        files = {name: stamp for part in parts for name, stamp in part.files.items()}
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in files):
            raise ValueError("it names a file outside its folder")
        return Manifest(files, parts[0].owner)

    def put(self, path: Path, key: str, progress: Progress) -> None:
        self._client.upload_file(str(path), **self._place(key), Callback=progress)

    def get(self, key: str, path: Path) -> None:
        self._client.download_file(**self._place(key), Filename=str(path))

    def seal(self, prefix: str, part: Part, files: dict[str, Stamp]) -> None:
        key = f"{prefix}/.rlboot-{part.save}-{part.number}-of-{part.of}.json"
        self._client.put_object(**self._place(key), Body=json.dumps(asdict(Manifest(files, part.owner))).encode())

    def download(self, prefix: str, files: Mapping[str, Stamp], folder: Path) -> list[str]:
        """Returns the names of those that are corrupt, and so were not kept."""

        def is_intact(name: str) -> bool:
            if (path := folder / name).exists() and Stamp.of(path) == files[name]:
                return True
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
            try:
                self.get(f"{prefix}/{name}", partial)
                return Stamp.of(partial) == files[name] and bool(partial.replace(path))
            finally:
                partial.unlink(missing_ok=True)

        with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
            return [name for name, is_good in zip(files, threads.map(is_intact, files), strict=True) if not is_good]

    def delete(self, prefix: str, names: Iterable[str]) -> None:
        """Manifests go first, so that no step looks complete without its files."""
        for name in sorted(names, key=lambda name: not _MANIFEST.fullmatch(name)):
            self._client.delete_object(**self._place(f"{prefix}/{name}"))

    def move(self, steps: Collection[StoredStep], prefix: str) -> None:
        for step in steps:
            for name in step.sizes:
                source = self._place(f"{step.prefix}/{name}")
                self._client.copy(source, **self._place(f"{prefix}/{step.name}/{name}"))
            self.delete(step.prefix, step.sizes)

    def _place(self, key: str) -> Any:
        return {"Bucket": self._bucket, "Key": self._root + key.removeprefix("/")}
