"""The reference is fresh, the examples run, and they print what the manual shows."""

import doctest
import re
import shlex
import subprocess
import sys

import pytest
from support import DATA, ROOT, rows

import tfstats_arrow as tfs
from docs.build_reference import PAGES
from tfstats_arrow.answers.analyses import VIEWS

pytestmark = pytest.mark.slow

MANUAL = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - set(PAGES))]
PAGES_WITH_OUTPUT = [page for page in MANUAL if "```console" in page.read_text()]


def blocks(language):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [pytest.param(code, id=page.name) for page in MANUAL for code in pattern.findall(page.read_text())]


@pytest.fixture
def beside_data(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(DATA)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def everything():
    return tfs.read([path for path in DATA.iterdir() if path.is_dir() and path.name != "resnet50"])


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_reference_is_fresh(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), "run `make generate`"


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_documents_exactly_its_columns(everything, name):
    assert everything.sql(f"FROM {name}").columns == list(VIEWS[name].columns)


@pytest.mark.parametrize("query", blocks("sql"))
def test_a_query_gives_rows(everything, query):
    assert rows(everything, query)


@pytest.mark.parametrize("code", [block for block in blocks("python") if "data/" in block.values[0]])
def test_a_program_runs(beside_data, code):
    exec(code, {"tfs": tfs})


@pytest.mark.parametrize("page", PAGES_WITH_OUTPUT, ids=lambda page: page.name)
def test_commands_run_and_print_what_is_shown(beside_data, tfstats, page):
    """A page's commands run in order. `...` in their output stands for any text."""
    for command, shown in commands_of(page):
        program, *arguments = shlex.split(command, comments=True)
        if program == "python":
            subprocess.run([sys.executable, ROOT / arguments[0], *arguments[1:]], check=True)
            continue
        status, out, err = tfstats(*arguments)
        assert status in ((0, 1) if arguments[0] in ("diff", "check") else (0,)), err
        if shown and not doctest.OutputChecker().check_output(shown, out + err, doctest.ELLIPSIS):
            pytest.fail(f"{page.name} shows other output than this:\n$ {command}\n{out}{err}")


def commands_of(page):
    """Each with its output, if that is shown. A script without output counts if it needs only the files of a clone."""
    text = page.read_text().replace("\\\n", "")
    for language, code in re.findall(r"^```(console|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE)
        elif re.search("data/|cnn_", code):
            yield from ((command, None) for command in re.findall(r"^tfstats .*", code, re.MULTILINE))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
