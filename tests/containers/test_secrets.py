"""A secret is planted in each place where people keep one, and looked for in all that rlbake makes."""

import json
import secrets

import pytest

from support.images import build, found_in
from support.programs import rlbake

pytestmark = [pytest.mark.docker, pytest.mark.long]

FILES = (
    *("prod.toml.bak", "rlbake.toml.bak", ".env", ".env-prod", ".env_local", ".env~", ".config/gcloud/credentials.db"),
    *(".config/gh/hosts.yml", ".azure/tokens.json", ".yt/token", ".s3cfg", ".boto", ".pgpass", ".condarc"),
    ".bash_history",
)
JOB = """\
mkdir -p "$RLBOOT_OUTPUT"
cat /proc/[0-9]*/cmdline | tr '\\0' ' ' > "$RLBOOT_OUTPUT/command-lines"
echo "FileNotFoundError: [Errno 2] No such file or directory: '$CACHE' $DATA $HF_TOKEN $DB_PASS"
exit 3
"""


def test_a_secret_is_in_no_layer_label_dry_run_error_report_or_command_line(tag, tmp_path):
    secret, control = f"fake{secrets.token_hex(6)}", f"plain{secrets.token_hex(6)}"
    url = f"https://me:{secret}@example.invalid/x"
    variables = [f"HF_TOKEN={secret}-hf", f"DB_PASS={secret}-pass", f"AUTHORIZATION=Bearer {secret}-auth"]
    variables += [f"CACHE=redis://:{secret}-url@host", f"DATA=https://example.invalid/k?X-Amz-Signature={secret}-sig"]
    variables += [f"RLBOOT_SERVER_ARGS=--api-key {secret}-key"]
    platforms = ("sagemaker", "slurm", "kubernetes", "tractorun")
    tables = "".join(
        f"[{name}]\nenv = {json.dumps(variables)}\n" for name in ("run", *map("submit.{}".format, platforms))
    )
    files = {"prod.toml": f'target = "slim"\ntag = "{tag}"\nsrc = "."\nmodels = ["model"]\n{tables}'}
    files |= {"model/config.json": "{}", "model/model.safetensors": control, "model/copy.txt": files["prod.toml"]}
    files |= {"job.sh": JOB, ".gitignore": "secrets.yaml", "secrets.yaml": "", **dict.fromkeys(FILES, secret)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def said(*arguments, exits):
        done = rlbake("-c", "prod.toml", *arguments, cwd=tmp_path)
        assert done.returncode == exits, done.stderr
        return done.stdout + done.stderr

    built = build("-c", "prod.toml", "--verbose", cwd=tmp_path).stderr
    assert "git ignores these, but they go into the image: secrets.yaml" in built
    assert found_in(tag, [secret, control]) == {control}

    log = said("run", "--nodes=2", "--out=out", "--", "bash", "job.sh", exits=3)
    assert f"{secret}-hf" in log  # the job's own line
    made = {
        "build": built,
        "log": "\n".join(line for line in log.splitlines() if "rlboot: " in line or "FileNotFound" not in line),
        "report": (tmp_path / "out/report.json").read_text(),
        "command lines": (tmp_path / "out/command-lines").read_text(),
        **{name: said("submit", name, "--dry-run", "--", "job.sh", url, exits=0) for name in platforms},
        **{flag: said("build", flag, url, exits=64) for flag in ("--model", "--dataset", "--pip", "--verl")},
        "-e $TOKEN": said("run", "-e", secret, "--", "true", exits=64),
        "-e 'NAME TOKEN'": said("run", "-e", f"HF_TOKEN {secret}", "--", "true", exits=64),
    }
    assert "redis://****@host" in made["report"]
    assert "raylet" in made["command lines"]
    assert [place for place, text in made.items() if secret in text] == []
