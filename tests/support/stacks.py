"""A small PyPI with upload times, a conda-forge and flash-attn's releases, on one loopback server."""

import base64
import hashlib
import http.server
import json
import os
from contextlib import contextmanager
from functools import partial

from support import packages

PASSWORD = "s3cret-0f-the-index"
FLASH_ATTN = "flash_attn-2.7.4.post1+cu12torch2.6cxx11abiFALSE-cp311-cp311-linux_x86_64.whl"
HELPERS = "boto3 datasets einops orjson pillow pip py-spy setuptools"
NVCC = "nvidia-cuda-cccl nvidia-cuda-crt nvidia-cuda-nvcc nvidia-nvvm"
# Name, version, the day of its upload, and what it requires.
RELEASES = [
    *((name, "3", "2024-01-01") for name in HELPERS.split()),
    *((name, version, "2025-08-01") for name in NVCC.split() for version in ("13.0.1", "13.1.1")),
    ("nvidia-cuda-runtime-cu12", "12.4.127", "2024-04-01"),
    ("nvidia-cuda-runtime", "13.0.96", "2025-08-01"),
    ("numpy", "1.26.4", "2024-02-01"),
    ("numpy", "2.2.0", "2024-12-01"),
    ("click", "8.2.1", "2025-01-01"),
    ("click", "8.3.0", "2025-06-01"),
    ("ray", "2.47.1", "2025-01-01", "click"),
    ("transformers", "4.51.0", "2025-04-01"),
    ("transformers", "4.53.0", "2025-06-26"),
    ("transformers", "4.54.0", "2025-07-20"),
    ("transformers", "4.57.0", "2025-10-01"),
    ("transformers", "5.0.0", "2026-01-01"),
    ("torch", "1.13.0", "2024-01-01"),
    ("torch", "2.6.0", "2025-01-29", "nvidia-cuda-runtime-cu12==12.4.127"),
    ("torch", "2.10.0", "2026-01-21", "nvidia-cuda-runtime==13.0.96"),
    ("vllm", "0.8.5", "2025-04-28", "torch==2.6.0", "transformers", "numpy"),
    ("vllm", "0.16.0", "2026-02-01", "torch==2.10.0", "transformers", "numpy"),
    ("sglang", "0.4.6", "2025-04-27", "torch==2.6.0", "transformers"),
    ("trl", "0.17.0", "2025-04-24", "transformers"),
    ("verl", "0.3.0", "2025-04-02", "ray", "transformers"),
    ("verl", "0.4.1", "2025-06-27", "ray", "transformers", "numpy<2"),
    ("recent", "1", "2026-03-01"),
]
_BESIDE_FLASH_ATTN = ["python >=3.11,<3.12.0a0", "pytorch * cuda*", "pytorch >=2.10,<2.11", "cuda-version >=13,<14"]
CONDA = [
    *(("python", version) for version in ("3.10.9", "3.11.9", "3.12.9")),
    ("libstdcxx", "15.1"),
    ("cuda-version", "12.4"),
    ("cuda-nvcc-impl", "12.4.131"),
    ("cuda-driver-dev", "12.4.127"),
    ("cuda-compat-impl", "590.1"),
    ("flash-attn", "2.8.1", *_BESIDE_FLASH_ATTN),
]


class _Handler(http.server.SimpleHTTPRequestHandler):
    index_pages = ("index.json",)

    def send_head(self):
        self.server.asked.append(self.path)
        login = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.path.startswith("/private/") and self.headers["Authorization"] != login:
            return self.send_error(401)
        self.path += "index.json" * (self.path.startswith("/simple/") and self.path.endswith("/"))
        return super().send_head()

    def guess_type(self, path):
        return "application/vnd.pypi.simple.v1+json" if path.endswith("index.json") else "application/octet-stream"

    def log_message(self, *arguments):
        pass


def _write_index(folder):
    files = {}
    for name, version, day, *requires in RELEASES:
        wheel = packages.wheel(folder / name, name.replace("-", "_"), {}, version, requires)
        about = {"filename": wheel.name, "url": wheel.name, "upload-time": f"{day}T12:00:00Z"}
        files.setdefault(name, []).append(
            about | {"hashes": {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}}
        )
    for name, listed in files.items():
        (folder / name / "index.json").write_text(json.dumps({"meta": {"api-version": "1.1"}, "files": listed}))


def _write_channel(folder):
    same = {"build": "0", "build_number": 0, "subdir": "linux-64", "sha256": "c" * 64}
    records = {
        f"{name}-{version}-0.conda": {"name": name, "version": version, "depends": depends, **same}
        for name, version, *depends in CONDA
    }
    for subdir, listed in (("linux-64", records), ("noarch", {})):
        (folder / subdir).mkdir(parents=True)
        (folder / subdir / "repodata.json").write_text(json.dumps({"packages.conda": listed}))


@contextmanager
def registries(folder):
    _write_index(folder / "simple")
    _write_channel(folder / "conda-forge")
    packages.wheel(folder / "private/mine", "mine", {})
    packages.wheel(folder / "files", "loose", {})
    (folder / "releases/v2.7.4.post1").mkdir(parents=True)
    (folder / "releases/v2.7.4.post1" / FLASH_ATTN).write_text("kernels")
    with packages.serving(partial(_Handler, directory=folder)) as server:
        server.asked, server.folder, server.url = [], folder, f"http://127.0.0.1:{server.server_port}"
        server.env = dict.fromkeys((name for name in os.environ if name.startswith(("PIP_", "UV_"))), "") | {
            "PIP_CONFIG_FILE": os.devnull,
            "UV_DEFAULT_INDEX": f"{server.url}/simple",
            "CONDA_CHANNEL_ALIAS": server.url,
            "RLBAKE_FLASH_ATTN_MIRROR": f"{server.url}/releases",
            "XDG_CACHE_HOME": str(folder / "cache"),
            "NO_PROXY": "127.0.0.1",
        }
        yield server


def write_project(folder, name, requires=(), version="1"):
    """With static metadata, which uv reads without a build."""
    folder.mkdir(parents=True, exist_ok=True)
    table = f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {json.dumps(list(requires))}\n'
    (folder / "pyproject.toml").write_text(table)


def write_verl(folder, version="0.3.1.dev"):
    for name, text in (("__init__.py", ""), ("trainer/main_ppo.py", ""), ("version/version", f"{version}\n")):
        (folder / "verl" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "verl" / name).write_text(text)
