"""The report's page in Debian's Chromium, in a container with no network."""

import html
import json
import re

import pytest

from benchmarks.report import OFFLINE, write_run
from support import run_folders, stand_ins
from support.programs import rlbake, run
from support.run_folders import MARKUP

pytestmark = [pytest.mark.docker, pytest.mark.long]

# Runs once the page is laid out. A page's own scripts are forbidden, so it is opened in a frame.
LOOK = """<iframe src="page.html" width="1280" onload="
const all = selector => [...this.contentDocument.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  curves: all('.curve path').map(path => [path.getBoundingClientRect().width, getComputedStyle(path).stroke]),
  answers: all('[title=answer]').map(each => each.innerText),
  names: all('.verdict .run').map(each => each.innerText),
  active: all('script, img, [src], [href]').length,
})"></iframe>"""


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """What LOOK sees, and what the page wrote to the browser's console."""
    image = stand_ins.browser(tmp_path_factory.mktemp("browser"))

    def open_report(*folders):
        page = folders[0] / "report.html"
        assert rlbake("report", *folders, "--html", page).returncode == 0
        container = ["docker", "run", "--rm", "--interactive", "--network=none", "--workdir=/tmp", image]
        script = 'cat >page.html && echo "$0" >look.html && chromium "$@" file:///tmp/look.html'
        flags = [*OFFLINE, "--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"]
        done = run(*container, "sh", "-c", script, LOOK, *flags, input=page.read_text())
        assert done.returncode == 0, done.stderr
        seen = json.loads(html.unescape(re.search(r"(?s)<body>(.*)</body>", done.stdout)[1]))
        return seen | {"console": re.findall(r".*:CONSOLE.*", done.stderr)}

    return open_report


def test_every_curve_of_a_long_run_is_drawn(opened, tmp_path):
    write_run(tmp_path)
    seen = opened(tmp_path)
    assert [(width > 200, colour) for width, colour in seen["curves"]] == [(True, "rgb(47, 111, 237)")] * 6
    assert seen["console"] == []


def test_markup_is_shown_as_text(opened, tmp_path):
    name = "<b>$x$ &amp;"
    seen = opened(run_folders.full(tmp_path / name, MARKUP), run_folders.full(tmp_path / "plain"))
    assert seen["answers"] == [MARKUP, "42"]
    assert seen["names"] == [name, "plain"]
    assert seen["active"] == 0
    assert seen["console"] == []
