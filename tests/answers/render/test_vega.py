"""The script that draws a report's charts is bundled once, and kept."""

import pytest

from tfstats_arrow.answers.render.html.vega import vega_script


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """Lists each time that the script is bundled."""
    times = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda: times.append(1) or "const vegaEmbed = 'é';")
    return times


def test_it_is_bundled_once(bundled):
    assert [vega_script(), vega_script()] == ["const vegaEmbed = 'é';"] * 2
    assert len(bundled) == 1


def test_a_damaged_copy_is_replaced(bundled, tmp_path):
    vega_script()
    (kept,) = (tmp_path / "cache/tfstats").iterdir()
    kept.write_bytes(kept.read_bytes()[:5])
    assert [vega_script(), vega_script()] == ["const vegaEmbed = 'é';"] * 2
    assert len(bundled) == 2


def test_it_needs_no_folder_to_keep_it_in(bundled, tmp_path):
    (tmp_path / "cache").touch()
    assert vega_script() == "const vegaEmbed = 'é';"
