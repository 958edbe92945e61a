"""The containerd image store lists a digest for every name of an image, pushed or not."""

from unittest import mock

import pytest
from docker.errors import APIError
from docker.models.images import Image

from rlbake.schedulers import image

DIGEST = f"sha256:{'a' * 64}"
TAGGED, PINNED = "registry.example/mine:v1", f"registry.example/mine@{DIGEST}"


@pytest.fixture
def ask(monkeypatch):
    """Docker's call to the registry, for an image whose id is `ask.id`."""
    client = mock.Mock()
    ask = client.images.get_registry_data
    ask.id, attrs = DIGEST, {"RepoDigests": [PINNED], "Config": {"Entrypoint": ["rlboot"]}}
    monkeypatch.setattr(image.daemon, "connect", lambda: client)
    monkeypatch.setattr(image, "_local", lambda _name: Image({**attrs, "Id": ask.id}))
    return ask


@pytest.mark.parametrize(
    ("refusal", "reference", "warning"),
    [(None, PINNED, ""), ("manifest unknown", TAGGED, "has not been pushed"), ("timeout", PINNED, "could not ask")],
)
def test_a_digest_is_used_unless_the_registry_lacks_it(ask, monkeypatch, refusal, reference, warning):
    notes = []
    monkeypatch.setattr(image, "say", lambda note, *_style: notes.append(note))
    ask.side_effect = refusal and APIError("", explanation=refusal)
    assert image.launchable(TAGGED, must_be_pushed=True).reference == reference
    assert warning in notes[0]


@pytest.mark.parametrize(("image_id", "must_be_pushed"), [("sha256:of-the-config", True), (DIGEST, False)])
def test_the_classic_store_and_a_dry_run_ask_no_registry(ask, image_id, must_be_pushed):
    ask.id = image_id
    image.launchable(TAGGED, must_be_pushed=must_be_pushed)
    ask.assert_not_called()
