"""Seeded histories of all that can happen to files of every format, and to their dataset.

The model knows nothing of hashes or ledgers. Each record and each file has a mark. Once an export has been given a
mark, the dataset has it exactly once, in the same run and with the same label, until that run is dropped.
HISTORY_SEEDS=0:500 runs more seeds.
"""

import gzip
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from datasets import assert_tidy, flip, move, scratch
from marked_files import FIRST_MARK, MARKED_TABLES, WRITERS, log_header, log_record, marks_in, runs_by_mark
from support import write

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

# Runs each command in a fork, which it kills just before its nth change to the disk. Answers with the exit status.
RUNNER = """
import itertools, json, os, signal, sys
from tfstats_arrow import cli
from tfstats_arrow import api
from tfstats_arrow.exporting import job
from tfstats_arrow.store import repair, upkeep
from tfstats_arrow.cli import commands
from tfstats_arrow.formats.keras import listing
import pandas

for line in sys.stdin:
    fatal, command = json.loads(line)
    if not os.fork():
        changes = itertools.count()

        def watch(name, arguments):
            creating = name == "open" and arguments[1] in ("w", "a")
            if (creating or name in ("os.rename", "os.remove", "os.rmdir")) and next(changes) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.stdout = sys.stderr
        sys.addaudithook(watch)
        os._exit(cli.run(command))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
SEEDS = range(*map(int, os.environ.get("HISTORY_SEEDS", "0:20").split(":")))
SHARED_GRAPH = tfs.messages.GraphDef(node=[{"name": "in every run", "op": "NoOp"}], versions={"producer": 27})


@dataclass(eq=False)
class Item:
    """A file with its shards, as pieces of bytes that each have a mark or none. Harm takes the mark from a piece."""

    folder: Path
    name: str
    pieces: list[tuple[bytes, int | None]]
    shards: dict[str, bytes] = field(default_factory=dict)
    whole: tuple | None = None  # the pieces and shards from before it was harmed
    is_zipped: bool = False

    @property
    def is_log(self):
        return "tfevents" in self.name

    @property
    def is_recording(self):
        return self.is_log or self.name in list(WRITERS)[:3]

    @property
    def marks(self):
        return {mark for _, mark in self.pieces if mark}

    @property
    def path(self):
        return self.folder / (self.name + ".gz" * self.is_zipped)

    def save(self):
        print("*", self.path, [mark for _, mark in self.pieces])
        data = b"".join(piece for piece, _ in self.pieces)
        write(self.path, gzip.compress(data) if self.is_zipped else data)
        for name, content in self.shards.items():
            write(self.folder / name, content)

    def delete(self):
        for name in (self.name, f"{self.name}.gz", *self.shards):
            (self.folder / name).unlink(missing_ok=True)


class History:
    def __init__(self, folder, seed, runner):
        self.base, self.root, self.dataset, self.runner = folder, folder / "logs", folder / "history", runner
        self.dice, self.numbers = random.Random(seed), itertools.count(FIRST_MARK)
        self.items, self.kills, self.backup, self.was_damaged = [], 0, None, False
        self.given = {}  # each mark's run, or None until the dataset has shown it
        self.nights = {}  # each run's label
        self.shareable = set()  # the marks of graphs and weights that a new recording beside them may take as its own
        self.folders = {}  # where each mark was last written
        self.dropped = set()  # marks
        self.closed = set()  # the folders of dropped runs, in which nothing new counts
        self.doubtful = set()  # the marks that damage to the dataset has taken, or that a dropped run may have

    def pick(self, fits=lambda item: True):
        return self.dice.choice(
            [item for item in self.items if item.folder not in self.closed and fits(item)] or [None]
        )

    def records(self, first_step):
        marks = [next(self.numbers) for _ in range(self.dice.randint(2, 5))]
        return [(log_record(mark, first_step + place), mark) for place, mark in enumerate(marks)]

    def create(self, folder, name=None):
        mark = next(self.numbers)
        name = name or self.dice.choice([*WRITERS, *[f"events.out.tfevents.{mark}"] * 6])
        for old in [item for item in self.items if (item.folder, item.name) == (folder, name)]:
            old.delete()
            self.items.remove(old)
        if "tfevents" in name:
            item = Item(folder, name, [(log_header(mark), None), *self.records(0)])
        else:
            (made := self.base / f"made/{mark}").mkdir(parents=True)
            WRITERS[name](made / name, mark)
            shards = {file.name: file.read_bytes() for file in made.iterdir()}
            item = Item(folder, name, [(shards.pop(name), mark)], shards)
        self.items.append(item)
        item.save()

    def add_run(self):
        folder = self.root / f"run{next(self.numbers)}"
        for _ in range(self.dice.randint(1, 3)):
            self.create(folder)
        write(folder / "shared_graph.pb", SHARED_GRAPH.SerializeToString())

    def add_file(self):
        if item := self.pick():
            self.create(item.folder)

    def overwrite(self):
        if item := self.pick():
            self.create(item.folder, item.name)

    def grow(self):
        """After a harm that has left it shorter, that is to write on from there."""
        if item := self.pick(lambda item: item.is_log and (not item.whole or item.marks <= self.given.keys())):
            item.pieces, item.whole = item.pieces + self.records(len(item.pieces)), None
            item.save()

    def harm(self):
        """Only what an export has seen whole, since nothing tells which file a remnant alone was."""
        if not (item := self.pick(lambda item: not item.whole and item.marks and item.marks <= self.given.keys())):
            return
        item.whole, how = (item.pieces, item.shards), self.dice.choice(["cut", "empty", "zero start", "zero end"])
        middle = self.dice.randrange(1, len(item.pieces) + 1)
        zeroed = [(bytes(len(piece)), None) for piece, _ in item.pieces]
        if how == "empty":
            item.pieces = []
        elif item.is_log:
            start, end = item.pieces[:middle], item.pieces[middle:]
            item.pieces = {"cut": start, "zero start": zeroed[:middle] + end, "zero end": start + zeroed[middle:]}[how]
        elif item.shards:
            item.shards = {name: content[:20] for name, content in item.shards.items()}
        else:
            item.pieces = [(item.pieces[0][0][:-3], None)]
        item.save()
        self.export()

    def restore(self):
        if item := self.pick(lambda item: item.whole):
            (item.pieces, item.shards), item.whole = item.whole, None
            item.save()

    def zip_or_unzip(self):
        if item := self.pick(lambda item: not item.whole and (item.is_recording or item.name.endswith(".pb"))):
            item.delete()
            item.is_zipped = not item.is_zipped
            item.save()

    def zip_a_copy(self):
        if item := self.pick(lambda item: item.is_log and not (item.whole or item.is_zipped)):
            write(item.folder / f"{item.name}.gz", gzip.compress(item.path.read_bytes()))

    def rename(self):
        if item := self.pick(lambda item: item.is_log and not item.whole):
            item.delete()
            item.name += ".renamed1"
            item.save()

    def move(self):
        if item := self.pick(lambda item: not any(each.whole for each in self.items if each.folder == item.folder)):
            old, new = item.folder, self.root / f"old/{next(self.numbers)}"
            move(old, new)
            self.folders = {mark: new if folder == old else folder for mark, folder in self.folders.items()}
            for each in self.items:
                each.folder = new if each.folder == old else each.folder

    def delete(self):
        if item := self.pick():
            item.delete()
            self.items.remove(item)

    def use_folder_again(self):
        if item := self.pick():
            shutil.rmtree(item.folder)
            self.items = [each for each in self.items if each.folder != item.folder]
            self.create(item.folder)
            write(item.folder / "shared_graph.pb", SHARED_GRAPH.SerializeToString())

    def export(self, folder=None, *options):
        if not self.given:  # a run that is never dropped
            self.create(self.root / "always", f"events.out.tfevents.{next(self.numbers)}")
        offered = [item for item in self.items if folder in (None, item.folder)]
        night = f"night={next(self.numbers)}"
        self.command(offered, "export", folder or self.root, "-o", self.dataset, "--label", night, *options)

    def export_as_named_run(self):
        if item := self.pick(lambda item: not item.whole):
            self.export(item.folder, "--run", f"named{next(self.numbers)}")

    def merge(self):
        """Two datasets are made from one path, one after the other, and both are merged in."""
        folder, name = self.base / f"ci{next(self.numbers)}", self.dice.choice([*WRITERS, "events.out.tfevents.1"])
        for _ in range(2):
            self.create(folder, name)
            other = self.base / f"other{next(self.numbers)}"
            assert self.run(None, "export", folder, "-o", other) == 0
            self.command([self.items.pop()], "export", other, "-o", self.dataset)
        self.command([], "export", other, "-o", self.dataset)

    def compact(self):
        self.command([], "compact", self.dataset)

    def drop(self):
        if runs := sorted({*self.given.values()} - {"always"}):
            run = self.dice.choice(runs)
            gone = {mark for mark, own in self.given.items() if own == run}
            self.closed |= {self.folders.get(mark) for mark in gone} | {
                item.folder for item in self.items if item.whole
            }
            # Whatever else lies in those folders may count as part of the run, or of another.
            self.doubtful |= {mark for item in self.items if item.folder in self.closed for mark in item.marks}
            self.doubtful -= self.given.keys()
            recorded = {item.folder for item in self.items if item.is_recording and item.marks - self.given.keys()}
            shared = {
                mark for item in self.items if item.folder in recorded and not item.is_recording for mark in item.marks
            }
            self.doubtful |= gone & (self.shareable | shared)
            self.command([], "drop", self.dataset, run, "--yes", dropping=gone)
            self.nights.pop(run, None)

    def back_up(self):
        self.backup = shutil.copytree(self.dataset, self.base / f"backup{next(self.numbers)}")

    def copy_backup_over(self):
        if self.backup:
            shutil.copytree(self.backup, self.dataset, dirs_exist_ok=True)
            self.verify(runs_by_mark(tfs.read(self.dataset)))
            self.run(None, "label", self.dataset, "*", "note=after the backup")
            self.repair()

    def lose_record(self):
        self.dice.choice(sorted(self.dataset.glob("_*.json"))).unlink()
        self.repair()

    def damage(self):
        """Only the rows of the damaged file may go, and an export brings back those whose files are whole."""
        table = self.dice.choice([*MARKED_TABLES, "steps", "graphs", "checkpoints", "devices", "sources"])
        path = self.dice.choice(sorted((self.dataset / table).iterdir(), key=lambda path: path.name[:12]))
        at_risk = set(marks_in(tfs.read(self.dataset)).get(table, ()))
        if self.dice.random() < 0.3:
            path.unlink()
        else:
            self.dice.choice([flip, scratch, scratch])(path, self.dice.randrange(path.stat().st_size))
        self.run(self.dice.randrange(30), "repair", self.dataset)
        assert self.run(None, "repair", self.dataset) == 0
        lost = self.given.keys() - runs_by_mark(tfs.read(self.dataset)).keys()
        assert lost <= at_risk
        self.was_damaged = True
        self.given = {mark: run for mark, run in self.given.items() if mark not in lost}
        # A log that has been written on is not read again, since that would cost the rows which only the dataset has.
        self.doubtful |= {
            mark for item in self.items if item.is_log or item.folder in self.closed for mark in item.marks
        } & lost
        self.doubtful |= lost - {mark for item in self.items if not item.whole for mark in item.marks}
        self.check()

    def repair(self):
        assert self.run(None, "repair", self.dataset) == 0
        self.check()

    def command(self, offered, *arguments, dropping=frozenset()):
        """One in four is killed first, which has to leave the dataset as it was before or as it should be after."""
        before = dict(self.given)
        newly_recorded = {item.folder for item in offered if item.is_recording and item.marks - self.given.keys()}
        beside = (item for item in offered if item.folder in newly_recorded or "--run" in arguments)
        self.shareable |= {
            mark for item in beside if not item.is_recording for mark in item.marks if mark in self.given
        }
        self.folders |= {mark: item.folder for item in offered for mark in item.marks}
        new = {mark for item in offered for mark in item.marks} - self.dropped - self.doubtful - self.given.keys()
        self.given = {mark: run for mark, run in self.given.items() if mark not in dropping} | dict.fromkeys(new)
        self.dropped |= dropping
        if self.dataset.exists() and self.dice.random() < 1 / 4:
            self.kills += self.run(self.dice.randrange(25), *arguments) != 0
            unsure = self.unsure(before)
            found = runs_by_mark(tfs.read(self.dataset)).keys() - unsure
            assert found in (before.keys() - unsure, self.given.keys() - unsure)
            arguments = ("compact", self.dataset) if dropping and dropping.isdisjoint(found) else arguments
        assert self.run(None, *arguments) == 0
        self.check()

    def run(self, fatal, *arguments):
        print(fatal, *arguments)
        print(json.dumps([fatal, [*map(str, arguments)]]), file=self.runner.stdin, flush=True)
        return int(self.runner.stdout.readline())

    def check(self):
        db = tfs.read(self.dataset, strict=True)
        self.verify(runs_by_mark(db))
        labels = {row["run"]: dict(row["labels"] or []).get("night") for row in db.sources.to_pylist()}
        for run in {*self.given.values()}:
            assert self.nights.setdefault(run, labels[run]) == labels[run]
        assert_tidy(self.dataset)
        for name in MARKED_TABLES:
            assert len(pq.read_table(self.dataset / name, columns=["run"])) == len(getattr(db, name))

    def unsure(self, given):
        """After a loss, any export reads again the files that are still there, and with them what they have gained."""
        on_disk = {mark for item in self.items for mark in item.marks if self.was_damaged}
        return self.doubtful | (on_disk - self.dropped - given.keys())

    def verify(self, found):
        assert found.keys() - self.unsure(self.given) == self.given.keys() - self.doubtful
        for mark, runs in found.items():
            assert len(runs) == (len(set(runs)) if mark in self.shareable else 1), (mark, runs)
            assert self.given.get(mark) in (None, *runs), (mark, runs)
        self.given = {mark: self.given.get(mark) or runs[0] for mark, runs in found.items()}
        self.doubtful -= found.keys()


@pytest.fixture(scope="module")
def runner():
    with subprocess.Popen(
        [sys.executable, "-B", "-c", RUNNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process


@pytest.mark.parametrize("seed", SEEDS)
def test_no_sound_row_goes_without_a_drop_and_none_is_doubled(tmp_path, runner, seed):
    history = History(tmp_path, seed, runner)
    of_files = ["add_run", "add_file", "overwrite", "grow", "grow", "harm", "restore", "zip_or_unzip"] * 2
    of_files += ["zip_a_copy", "rename", "move", "move", "delete", "use_folder_again"]
    of_dataset = ["export"] * 7 + ["export_as_named_run", "merge", "compact", "drop", "damage", "damage"]
    of_dataset += ["back_up", "copy_backup_over", "lose_record"]
    drawn = history.dice.sample(of_files + of_dataset, len(of_files + of_dataset))
    for happening in ["add_run", "add_run", "export", "back_up", *drawn, "export"]:
        print(happening)
        getattr(history, happening)()
    assert len(history.given) > 5
