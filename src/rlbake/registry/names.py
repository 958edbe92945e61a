"""The parts of an image's name."""

import re
from dataclasses import dataclass

from rlbake.errors import BadInputError

_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = rf"{_PATH_PART}(?:/{_PATH_PART})*"
_HOST, _TAG = r"[A-Za-z0-9.-]+(?::\d+)?", r"\w[\w.-]{0,127}"
_NAME = re.compile(rf"(?:{_HOST}/)?{_REPOSITORY}(?::{_TAG})?", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MAX_NAME_LENGTH = 255


@dataclass(frozen=True)
class Name:
    host: str | None
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, reference: str) -> "Name":
        named, _, digest = reference.partition("@")
        first, slash, rest = named.partition("/")
        host = first if slash and (first == "localhost" or "." in first or ":" in first) else None
        repository, _, tag = (rest if host else named).partition(":")
        return cls(host, repository, tag or None, digest or None)

    @property
    def place(self) -> str:
        return f"{self.host}/{self.repository}" if self.host else self.repository

    def __str__(self) -> str:
        """Not every platform takes both a tag and a digest."""
        return f"{self.place}@{self.digest}" if self.digest else f"{self.place}:{self.tag or 'latest'}"


def checked_name(given: str) -> str:
    name = given.strip()
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise BadInputError(
            f"{name[:_MAX_NAME_LENGTH]!r} is not an image name.", "Use lower case, as in my-team/grpo:v1."
        )
    return name


def checked_reference(given: str) -> str:
    """A name, which may also be pinned by a digest."""
    name, at, digest = given.strip().partition("@")
    if at and not _DIGEST.fullmatch(digest):
        raise BadInputError("What follows the @ of an image's name is not a digest.", "Write NAME@sha256:HASH.")
    return checked_name(name) + at + digest


def checked_repository(given: str) -> str:
    return _matching(_REPOSITORY, given.strip(), "a repository", "my-team/grpo")


def checked_tag(given: str) -> str:
    return _matching(_TAG, given.strip(), "a tag", "v1")


def checked_registry(given: str) -> str:
    """A host, which a namespace may follow."""
    text = re.sub("^https?://", "", given.strip()).rstrip("/")
    if "@" in text:
        raise BadInputError("--registry takes no user or password.", "Run `docker login` first.")
    if not Name.parse(f"{text}/x").host:
        raise BadInputError(f"{text[:80]!r} is not a registry's host.", "Write one such as ghcr.io/my-team.")
    return _matching(rf"{_HOST}(?:/{_REPOSITORY})?", text, "a registry", "ghcr.io/my-team")


def _matching(pattern: str, text: str, kind: str, example: str) -> str:
    if len(text) > _MAX_NAME_LENGTH or not re.fullmatch(pattern, text, re.ASCII):
        raise BadInputError(f"{text[:_MAX_NAME_LENGTH]!r} is not the name of {kind}.", f"Write one such as {example}.")
    return text
