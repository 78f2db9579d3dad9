"""This module lists the rows of `problems` that users are told of, in the form that each page needs."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Flaw
from tfstats_arrow.answers.blocks.model import Alarm, Block, table
from tfstats_arrow.answers.blocks.queries import fill
from tfstats_arrow.answers.blocks.units import counted, without_folders
from tfstats_arrow.answers.render.hints import without_hints
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.profiles import PROFILE_FORMATS

# An event file's trace says that the timings are in the profile, which is no news where that was read too. A report
# shows this query to its reader, so it has only public names.
_REPORTED = f"""
    FROM problems WHERE NOT (kind = 'no_timings' AND source_id IN (
        SELECT source_id FROM sources WHERE format = 'events' AND run IN (
            SELECT s.run FROM sources s SEMI JOIN steps USING (source_id) WHERE format IN {PROFILE_FORMATS})))"""
_EACH = f"""
    SELECT severity, kind, path, offset_bytes, message FROM ({_REPORTED})
    ORDER BY source_id, path, offset_bytes, message"""
_IN_SUMMARY = f"""
    SELECT severity, min(path), arg_min(offset_bytes, path), message, count(DISTINCT source_id) FROM ({_REPORTED})
    GROUP BY severity, message ORDER BY severity, min(source_id), min(offset_bytes), message"""
# A report is passed on, so it names files without their folders.
_IN_REPORT = """
    SELECT severity, arg_min(run, source_id) AS run, parse_filename(arg_min(p.path, source_id)) AS first_file,
           arg_min(offset_bytes, source_id) AS at_byte, count(*) AS times, message
    FROM ({reported}) p LEFT JOIN sources USING (source_id)
    GROUP BY severity, message ORDER BY severity, min(source_id), at_byte, message"""
_DAMAGE = "FROM problems WHERE severity = 'damage'"


def as_flaws(db: Engine) -> list[Flaw]:
    """Return each problem as a row of `check`."""
    return [Flaw(*row) for row in db.rows(_EACH)]


def as_sentences(db: Engine) -> Iterator[tuple[str, str]]:
    """Yield a severity and a sentence for each distinct message, for a summary."""
    for severity, path, offset, message, files in db.rows(_IN_SUMMARY):
        place = f" and {counted(files - 1, 'more file')}" if files > 1 else ""
        if files == 1 and severity == "damage" and offset is not None:
            place = f", at byte {offset}"
        yield severity, f"{path}{place}: {message}"


def as_blocks(db: Engine, baseline: Engine | None) -> Iterator[Block]:
    """Yield a report's table of problems for each side, and an alarm for a side that is damaged."""
    sides = [(db, "The files", "Skipped, repaired or doubted")]
    if baseline:
        sides.append((baseline, "The baseline's files", "In the baseline"))
    is_sound = True
    for side, files, title in sides:
        if count := side.value(f"SELECT count(*) {_DAMAGE}"):
            text = f"{files} are damaged in {counted(count, 'place')}. The figures leave out what could not be read."
            yield Alarm("damage", text, *_code(_DAMAGE, side is db))
        listed = table(side, title, _IN_REPORT, limit=20, reported=fill(_REPORTED))
        is_sound = is_sound and not listed.rows
        code, language = _code(listed.code, side is db)
        rows = [[*rest, without_folders(without_hints(message))] for *rest, message in listed.rows]
        yield replace(listed, rows=rows, code=code, language=language)
    if is_sound:
        yield "In reading the files, nothing was skipped, repaired or doubted."


def _code(query: str, is_own: bool) -> tuple[str, str]:
    return (query, "SQL") if is_own else (f'baseline.sql("""{query}""").df()', "Python")
