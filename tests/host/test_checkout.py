import pytest

from rlbake.errors import BadInputError
from rlbake.image.extras import checkout
from support.programs import run


@pytest.fixture
def fork(tmp_path):
    """A repository with two commits, the second on a branch."""
    (folder := tmp_path / "fork@home/verl").mkdir(parents=True)
    commits = []

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return run("git", *identity, *arguments, cwd=folder.parent, check=True).stdout.strip()

    git("init")
    (folder.parent / "setup.py").touch()
    for branch in ("first", "feature/second"):
        git("checkout", "-b", branch)
        (folder / "__init__.py").write_text(branch)
        git("add", ".")
        git("commit", "-m", branch)
        commits.append(git("rev-parse", "HEAD"))
    (tmp_path / "plain").symlink_to(folder.parent)
    return folder.parent, commits


@pytest.mark.parametrize(
    ("text", "repository", "ref"),
    [
        ("https://host.example/me/verl", "https://host.example/me/verl", "HEAD"),
        (" git+https://host.example/me/verl.git@feature/x ", "https://host.example/me/verl.git", "feature/x"),
        ("git@host.example:me/verl.git@v1", "git@host.example:me/verl.git", "v1"),
        ("ssh://git@host.example:22/me/verl@abc123", "ssh://git@host.example:22/me/verl", "abc123"),
    ],
)
def test_the_ref_is_what_follows_the_repository(text, repository, ref):
    assert checkout.parse(text) == checkout.Remote(repository, ref)


def test_a_folders_commit_says_when_it_has_been_edited(fork):
    folder, commits = fork
    assert checkout.parse(str(folder)).commit == commits[1]
    (folder / "verl/new.py").touch()
    assert checkout.parse(str(folder)).commit == f"{commits[1]}-dirty"


@pytest.mark.parametrize("length", [None, 7, 40])
def test_a_branch_or_a_commit_is_fetched(fork, tmp_path, length):
    _folder, commits = fork
    fetched = checkout.parse(f"file://{tmp_path}/plain@{commits[0][:length] if length else 'first'}").fetch(tmp_path)
    assert fetched.commit == commits[0]
    assert (fetched.folder / "verl/__init__.py").read_text() == "first"


def test_a_ref_that_is_not_there_is_named(fork, tmp_path):
    with pytest.raises(BadInputError, match="Could not fetch third of"):
        checkout.parse(f"{fork[0]}@third").fetch(tmp_path)
