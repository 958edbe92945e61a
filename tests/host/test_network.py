import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbake.errors import BadInputError
from rlbake.image.network import HostNetwork
from support.programs import run


def detect(**env):
    with mock.patch.dict(os.environ, {"PIP_CONFIG_FILE": os.devnull, "PATH": "", **env}, clear=True):
        return HostNetwork.detect()


def test_only_network_settings_are_passed_on_and_both_installers_get_them():
    network = detect(PIP_INDEX_URL=" https://index.example/simple\r", HTTPS_PROXY="http://proxy:3128", HF_TOKEN="no")
    assert network.variables == {
        "PIP_INDEX_URL": "https://index.example/simple",
        "UV_DEFAULT_INDEX": "https://index.example/simple",
        "HTTPS_PROXY": "http://proxy:3128",
        "https_proxy": "http://proxy:3128",
    }


def test_pip_conf_is_read_and_the_environment_wins(tmp_path):
    conf = tmp_path / "pip.conf"
    conf.write_text(
        "\ufeff[global]\r\nindex-url = https://a.example\r\nextra-index-url =\r\n  https://b%40\r\n  https://c"
    )
    variables = detect(PIP_CONFIG_FILE=str(conf), PIP_INDEX_URL="https://mine.example").variables
    assert variables["UV_DEFAULT_INDEX"] == "https://mine.example"
    assert variables["UV_EXTRA_INDEX_URL"] == "https://b%40 https://c"


def test_a_missing_ca_bundle_is_named():
    with pytest.raises(BadInputError, match="SSL_CERT_FILE names /nowhere"):
        detect(SSL_CERT_FILE="/nowhere")


def test_passwords_are_hidden_wherever_they_show():
    network = detect(PIP_INDEX_URL="https://me:p%40ss@index.example", UV_INDEX_CORP_PASSWORD="hunter2")
    assert network.redact("https://me:p%40ss@index.example p@ss hunter2") == "https://****@index.example **** ****"


@given(value=st.text(st.sampled_from("a '\"`$\\;\n#()")))
def test_the_build_reads_each_secret_back_exactly(tmp_path_factory, value):
    secret = HostNetwork({"https_proxy": value}, None, None).write_secrets(tmp_path_factory.mktemp("secrets"))[
        "network"
    ]
    assert secret.stat().st_mode & 0o077 == 0
    assert run("sh", "-c", '. "$0"; printf %s "$https_proxy"', secret).stdout == value


def bundle_as_a_secret(folder, numbers):
    pem = "# A comment\n-----BEGIN CERTIFICATE-----\n{:02000}\n-----END CERTIFICATE-----\n"
    (folder / "bundle.pem").write_text("".join(map(pem.format, numbers)))
    return HostNetwork({}, folder / "bundle.pem", None).write_secrets(folder)["ca-bundle"].read_text()


def test_a_bundle_too_big_for_a_secret_loses_its_repeats(tmp_path):
    assert bundle_as_a_secret(tmp_path, [*range(200)] * 2).count("BEGIN CERTIFICATE") == 200


def test_one_that_is_still_too_big_is_refused(tmp_path):
    with pytest.raises(BadInputError, match="is too big"):
        bundle_as_a_secret(tmp_path, range(400))
