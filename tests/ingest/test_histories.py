"""Random landing histories against an obvious model: rows and money must agree."""

import gzip
import random
from itertools import count

import pandas as pd
import pytest

from feeds import parse_arrivals
from project import Project
from spendgraph.ingest import discover, read, repeats
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.layout import Origin
from spendgraph.runtime.ledger import SourceState
from spendgraph.settings import Settings, Source

COLUMNS = ["transaction_id", "customer_id", "merchant_id", "timestamp", "amount", "status"]
SETTINGS = Settings(warehouse="w", sources={"transactions": Source(path="landing")})
STEPS = (
    "deliver",
    "correct",
    "rename",
    "compress",
    "redeliver",
    "reverse",
    "archive",
    "rotate",
    "copy",
)


def history(seed, steps):
    """After each step: the landing folder's bytes by name, and the rows that should be stored."""
    rng, serial = random.Random(seed), count(1)
    landing, contents, parts = {}, {}, {}  # name: file; file: bytes; (file, day): rows

    def hold(file, rows):
        table = pd.DataFrame(rows, columns=COLUMNS).assign(note=next(serial))
        contents[file] = table.to_csv(index=False).encode()
        for day in {row[3] for row in rows}:  # its other days stay
            parts.pop((file, day), None)
            parts[file, day] = [row for row in rows if row[3] == day]

    def deliver(rows, name=None):
        landing[name or f"{next(serial)}.csv"] = file = next(serial)
        hold(file, rows)

    def fresh():
        ids = rng.choices(["", "T"], [1, 2], k=rng.randint(1, 4))
        days = (f"2024-0{rng.randint(1, 2)}-1{rng.randint(3, 4)}" for _ in ids)
        return [
            (t and f"T{next(serial)}", rng.choice("ab"), "m", day, next(serial), "settled")
            for t, day in zip(ids, days, strict=True)
        ]

    copies = {}
    for step in ["deliver", *steps]:
        name = rng.choice(sorted(landing)) if landing else ""
        known = [row for rows in parts.values() for row in rows if row[0]]
        if step in ("redeliver", "reverse") and known:
            row = rng.choice(known)
            deliver(
                [
                    (*row[:5], "reversed")
                    if step == "reverse"
                    else (*row[:4], next(serial), "settled")
                ]
            )
        elif step == "correct" and name:
            own = [rows for (file, _), rows in parts.items() if file == landing[name]]
            kept = [row for rows in own[rng.randrange(len(own)) :] for row in rows]
            hold(landing[name], [(*row[:4], next(serial), "settled") for row in kept])
        elif step in ("rename", "rotate") and name:
            landing[f"done/{next(serial)}-{name.removeprefix('done/')}"] = landing.pop(name)
            if step == "rotate":
                deliver(fresh(), name)
        elif step == "compress" and name.endswith("csv"):
            landing[f"{name}.gz"] = landing.pop(name)
        elif step == "archive" and name:
            del landing[name]
        elif step == "copy" and name:
            copies[f"copy-{next(serial)}.csv"] = contents[landing[name]]
        else:
            deliver(fresh())
        latest = {row[0] or row: row for rows in parts.values() for row in rows}
        files = {
            name: gzip.compress(contents[file], mtime=0) if name.endswith("gz") else contents[file]
            for name, file in landing.items()
        }
        undone = {row[0] for rows in parts.values() for row in rows if row[5] == "reversed"}
        yield files | copies, sorted(row[4] for row in latest.values() if row[0] not in undone)


def random_steps(seed, length):
    return random.Random(seed).choices(STEPS, k=length)


@pytest.mark.parametrize("seed", range(30))
def test_histories_with_no_spark(seed):
    state, stored, source = SourceState(), pd.DataFrame(), SETTINGS.sources["transactions"]
    for files, expected in history(seed, random_steps(seed, 12)):
        landed = [
            discover.Landed(
                name,
                len(content),
                0,
                (read.content_digest(Origin(name, name, "transactions", source), content),),
            )
            for name, content in files.items()
        ]
        staged = Staged("transactions", state, discover.match(state, landed, "", rolling=False))
        new = parse_arrivals(staged, files, SETTINGS)
        assert not staged.stops
        if len(new):
            new["delivered_at"] = [state.deliveries[file].delivered_ms for file in new["file"]]
            kept = [
                part not in staged.gone
                for part in zip(stored.get("file", []), stored.get("date", []), strict=True)
            ]
            stored = pd.concat([stored.loc[kept], new], ignore_index=True)
        outcomes = repeats.outcomes(stored.assign(original_transaction_id=None), 90)
        assert sorted(stored["amount"][outcomes == "accepted"]) == expected


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.drill) for n in (1, 2))])
def test_histories_through_the_command(tmp_path, seed):
    project = Project(tmp_path, '[sources.transactions]\npath = "landing"\n')
    steps, before = random.Random(seed).sample(STEPS, len(STEPS)), {}
    for files, expected in history(seed, ["deliver", *steps, "correct"]):
        for name in before.keys() - files.keys():
            (tmp_path / "landing" / name).unlink()
        for name, content in files.items() - before.items():
            project.write(f"landing/{name}", content)
        before = files
        project("run ingest --date 2024-02-14")
        counted = project.read("deliveries")
        assert sorted(project.read("purchases")["amount"]) == expected
        assert (counted["accepted"].sum(), counted["accepted_amount"].sum()) == (
            len(expected),
            sum(expected),
        )
