"""The comment for a pull request, as a Markdown parser reads it."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import DATA, write
from timed_steps import log_of

from tfstats_arrow.answers.blocks.model import Notes, ShownTable, Verdict
from tfstats_arrow.answers.render.markdown import comment

PARSER = MarkdownIt().enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~&$#!@:.-+=1 a", "<b>", "&amp;", "http://", "www.", "---", "2024. ", "/", "{+", "%"]


def texts(markdown):
    """Return the pieces of text on the rendered page, and the tags around them."""
    page = PARSER.render(markdown).replace("<!---->", "")
    return [html.unescape(text) for text in re.split("<[^>]*>", page) if text.strip()], set(re.findall(r"<(\w+)", page))


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).map(str.strip).filter(bool))
def test_any_text_stays_text(text):
    shown, tags = texts(comment([Verdict(text), Notes("n", [text]), ShownTable("t", ["c"], [[text]])]))
    assert shown == [text, "n", text, "t", "c", text]
    assert tags == {"p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize("reference", ["@team", "#12", "!12", "https://example.org", "www.example.org", ":tada:"])
def test_no_text_can_mention_or_link(reference):
    markdown = comment([Verdict(f"see {reference}")])
    assert reference not in PARSER.render(markdown)
    assert texts(markdown)[0] == [f"see {reference}"]


def test_a_comment_fits_its_limit():
    assert len(comment([Notes("n", ["*" * 10_000] * 100)] * 100)) < 65_536


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "us", "status", "heading"),
    [(10, 900, 1, "Worse than the baseline"), (10, 100, 0, "No regression"), (2, 100, 2, "Not judged")],
)
def test_a_diffs_comment_begins_with_its_outcome(tfstats, tmp_path, steps, us, status, heading):
    base, new = (write(tmp_path / side, log_of([{"a|b": us}] * steps)) for side, us in (("base", 100), ("new", us)))
    result = tfstats("diff", base, new, "--format", "markdown")
    shown, _ = texts(result.out)
    assert (result.status, shown[0]) == (status, heading)
    assert ("a|b" in shown, "too few steps" in result.out.lower()) == (status == 1, status == 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "said"),
    [("summary", "save (train.py:20) keeps"), ("check", "None was found."), ("trend", "1 run cannot")],
)
def test_the_other_commands_give_comments_too(tfstats, command, said):
    shown, tags = texts(tfstats(command, DATA / "edits/saving.xplane.pb.gz", "--format", "markdown").out)
    assert any(text.startswith(said) for text in shown)
    assert "strong" in tags
