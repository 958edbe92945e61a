"""How this host reaches package indexes. A build gets the settings as secrets, so the image keeps none."""

import configparser
import json
import os
import re
import shlex
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlbake.errors import BadInputError
from rlbake.image import apt
from rlbake.paths import read_text, user_path
from rlboot.util.redaction import HIDDEN, redacted, secrets_in

_PASSED_ON = re.compile(
    r"(?i:(http|https|all|no)_proxy)|CONDA_CHANNEL_ALIAS|RLBAKE_(APT|EFA)_MIRROR"
    r"|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)"
    r"|UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|INDEX_STRATEGY|INSECURE_HOST|HTTP_TIMEOUT)"
    r"|UV_INDEX_[A-Z0-9_]+_(USERNAME|PASSWORD)"
)
# The build uses both pip and uv, so each gets the other's settings. The first spelling set wins.
_SAME_SETTING = [
    ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"),
    ("UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
    ("UV_INSECURE_HOST", "PIP_TRUSTED_HOST"),
    ("UV_HTTP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"),
    ("http_proxy", "HTTP_PROXY"),
    ("https_proxy", "HTTPS_PROXY"),
    ("no_proxy", "NO_PROXY"),
]
_FOR_THE_HUB = re.compile(r"HF_ENDPOINT|HF_HUB_(DISABLE_XET|\w+_TIMEOUT)|HF_XET_(?!CACHE)\w+")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE")
_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]+-----[^-]+-----END [A-Z0-9 ]+-----")
_LARGEST_SECRET = 500 * 1024  # BuildKit's


@dataclass(frozen=True)
class HostNetwork:
    variables: Mapping[str, str]
    ca_bundle: Path | None
    netrc: Path | None
    hub: Mapping[str, str] = field(default_factory=dict)  # only the steps that download a model see these

    @classmethod
    def detect(cls, *, with_hub: bool = False) -> "HostNetwork":
        env = {**_pip_configuration(), **{name: value.strip() for name, value in os.environ.items() if value.strip()}}
        variables = {name: value for name, value in env.items() if _PASSED_ON.fullmatch(name)}
        for spellings in _SAME_SETTING:
            if value := next((variables[name] for name in spellings if name in variables), None):
                variables |= dict.fromkeys(spellings, value)
        variables.pop("UV_INDEX_URL", None)  # uv warns of this older spelling
        if "RLBAKE_APT_MIRROR" not in variables and (mirror := apt.host_mirror()):
            variables["RLBAKE_APT_MIRROR"] = mirror
        netrc = Path(env.get("NETRC") or Path.home() / ".netrc")
        return cls(variables, _ca_bundle(env), netrc if netrc.is_file() else None, _hub(env) if with_hub else {})

    def adding(self, variables: Mapping[str, str]) -> "HostNetwork":
        return replace(self, variables={**self.variables, **variables})

    def host_env(self) -> dict[str, str]:
        """The same settings, for a tool that runs on the host."""
        return {**self.variables, **({"SSL_CERT_FILE": str(self.ca_bundle)} if self.ca_bundle else {})}

    def write_secrets(self, folder: Path) -> dict[str, Path]:
        """Write the secrets that the scripts in templates/build read, and return them by id."""
        contents = {
            "network": "".join(f"{name}={shlex.quote(value)}\n" for name, value in self.variables.items()).encode(),
            "ca-bundle": _as_a_secret(self.ca_bundle) if self.ca_bundle else b"",
            "netrc": self.netrc.read_bytes() if self.netrc else b"",
            "hub": json.dumps(self.hub).encode(),
        }
        for name, content in contents.items():
            (folder / name).touch(0o600)
            (folder / name).write_bytes(content)
        return {name: folder / name for name in contents}

    def redact(self, text: str) -> str:
        return redacted(text, dict.fromkeys(secrets_in({**self.variables, **self.hub}), HIDDEN))


def _hub(env: Mapping[str, str]) -> dict[str, str]:
    from huggingface_hub import get_token  # slow to import

    settings = {name: value for name, value in env.items() if _FOR_THE_HUB.fullmatch(name)}
    return settings | ({"HF_TOKEN": token} if (token := get_token()) else {})


def _ca_bundle(env: Mapping[str, str]) -> Path | None:
    name = next((name for name in _CA_VARIABLES if name in env), None)
    if name is None:
        default = ssl.get_default_verify_paths().cafile
        return Path(default) if default else None
    path = user_path(env[name])
    if not path.is_file():
        raise BadInputError(f"{name} names {path}, which is not a file.", "Point it at a PEM bundle, or unset it.")
    return path


def _as_a_secret(bundle: Path) -> bytes:
    if len(content := bundle.read_bytes()) <= _LARGEST_SECRET:
        return content
    bare = b"\n".join(dict.fromkeys(_CERTIFICATE.findall(content))) + b"\n"  # without comments and repeats
    if bare.strip() and len(bare) <= _LARGEST_SECRET:
        return bare
    raise BadInputError(
        f"The CA bundle {bundle} is too big: it has {len(content) // 1024} KiB, and a build's secret holds 500.",
        "Set SSL_CERT_FILE to a bundle with only the authorities of your proxy and package indexes.",
    )


def _pip_configuration() -> dict[str, str]:
    """pip.conf's settings, under the names of pip's environment variables."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return {}
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    parser = configparser.RawConfigParser(strict=False)
    for path in ("/etc/pip.conf", Path.home() / ".pip/pip.conf", config_home / "pip/pip.conf", chosen or os.devnull):
        with suppress(configparser.Error, BadInputError, OSError):  # pip itself reports a broken file
            parser.read_file(read_text(Path(path)).splitlines())
    return {
        "PIP_" + key.upper().replace("-", "_"): " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
        if value.strip()
    }
