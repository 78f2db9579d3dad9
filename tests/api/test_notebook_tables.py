"""The tables that the API returns show as HTML in a notebook. Times are in microseconds."""

import subprocess
import sys
from html.parser import HTMLParser

import pyarrow as pa
import pytest
from IPython.core.interactiveshell import InteractiveShell
from support import CPU, DATA, op, step, write
from traitlets.config import Config
from xspaces import ev, host, read

import tfstats_arrow as tfs
from tfstats_arrow.schema.frames import with_exact_integers

TWO_OPS = step((CPU, [op("a", "MatMul", 0, 1500), op("b", "Neg", 1500, 500, "a")]))


@pytest.fixture
def shell(tmp_path):
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))
    yield shell
    InteractiveShell.clear_instance()


class Shown(HTMLParser):
    """What a cell that ends in this value shows: its rows by heading, and the lines beneath them."""

    def __init__(self, shell, value):
        super().__init__()
        self.tags, self.texts = [], {"th": [], "td": [], "p": []}
        self.feed(shell.display_formatter.format(value)[0]["text/html"])
        headings, cells, self.lines = self.texts.values()
        self.rows = [dict(zip(headings, row, strict=True)) for row in zip(*[iter(cells)] * len(headings), strict=True)]

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        if data.strip():
            self.texts[self.tags[-1]].append(data)


def test_a_view_has_units_and_stays_an_arrow_table(shell):
    view = tfs.read(TWO_OPS).time_by_op
    shown = Shown(shell, view)
    assert [(row["op"], row["total_ns"], row["device_share"]) for row in shown.rows] == [
        ("MatMul", "1.50 ms", "75.0%"),
        ("Neg", "500 us", "25.0%"),
    ]
    assert shown.lines[0].startswith("2 rows.")
    assert type(view) is pa.Table


def test_each_sort_of_value(shell):
    tfs.read(TWO_OPS)
    values = {"start_ns": 1_700_000_000_000_123_456, "size_bytes": 3 << 20, "node_id": 12345, "calls": 12345}
    values |= {"is_ref": True, "shape": [2, 3], "rate": 1234567.89, "p": 1 / 3, "loss": float("nan"), "gone": None}
    shown = Shown(shell, with_exact_integers(pa.Table.from_pylist([values, dict.fromkeys(values)])))
    assert [list(row.values()) for row in shown.rows] == [
        ["2023-11-14 22:13:20.000123", "3.00 MiB", "12345", "12,345", "True", "[2, 3]", "1,234,568", "0.3333", "NaN"],
        ["-"] * 9,
    ]
    assert shown.lines == ["2 rows. Further columns: gone."]


def test_a_long_table_is_cut_and_what_is_made_from_it_shows_too(shell):
    names = read(host(main=[ev(f"n{number}:Neg", number, 1) for number in range(1200)])).nodes.select(["name"])
    first, last, none = (Shown(shell, names.slice(start)) for start in (0, 1199, 1200))
    assert (len(first.rows), first.lines) == (20, ["The first 20 of 1,200 rows."])
    assert (last.rows, last.lines) == ([{"name": "n1199"}], ["1 row."])
    assert (none.rows, none.lines) == ([], ["0 rows. Columns: name."])


def test_names_stay_text(shell):
    name = "</td><img src=x onerror=alert(1)>&amp;"
    runs = tfs.read(TWO_OPS, run=name).steps.select(["run"])
    shown = Shown(shell, runs.append_column(name, runs["run"]))
    assert (shown.rows, "img" in shown.tags) == ([{"run": name, name: name}], False)


@pytest.mark.slow
def test_a_diff_has_the_unit_of_each_metric_and_its_explanation(shell):
    base, new = ([step((CPU, [op("pool", "MaxPool", 0, us)]))] * 12 for us in (1000, 3000))
    shown = Shown(shell, tfs.diff(base, new))
    (row,) = (row for row in shown.rows if row["name"] == "pool")
    assert next(iter(row.items())) == ("verdict", "worse")
    assert (row["base"], row["new"], row["relative_delta"]) == ("1.00 ms", "3.00 ms", "200%")
    assert "pool" in " ".join(shown.lines[1:])


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["findings", "check", "trend"])
def test_the_other_answers(shell, answer):
    table = getattr(tfs.read(DATA / "causes/jax_sort.xplane.pb.gz"), answer)()
    assert len(Shown(shell, table).rows) == len(table) > 0


@pytest.mark.slow
def test_the_tables_of_an_export(shell, tmp_path):
    db = tfs.export(write(tmp_path / "step.pb", TWO_OPS.SerializeToString()), tmp_path / "dataset", workers=1)
    assert [row["dur_ns"] for row in Shown(shell, db.steps).rows] == ["2.00 ms"]


def test_other_people_s_tables_are_left_alone(shell):
    tfs.read(TWO_OPS)
    assert list(shell.display_formatter.format(pa.table({"dur_ns": [1]}))[0]) == ["text/plain"]


def test_a_user_s_own_formatter_is_kept(shell):
    shell.display_formatter.formatters["text/html"].for_type(pa.Table, lambda _: "mine")
    assert shell.display_formatter.format(tfs.read(TWO_OPS).steps)[0]["text/html"] == "mine"


@pytest.mark.slow
def test_a_script_never_loads_ipython():
    script = "import sys, tfstats_arrow as tfs; tfs.read(sys.argv[1]).steps; assert 'IPython' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, DATA / "profiles/jax.xplane.pb"], check=True)
