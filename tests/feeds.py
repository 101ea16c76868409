"""Ingest's own steps, joined up with no Spark and no warehouse."""

from datetime import date

import pandas as pd

from spendgraph.core.errors import UserError
from spendgraph.ingest import read, validate
from spendgraph.ingest.accounts import Staged
from spendgraph.ingest.batches import Batches
from spendgraph.ingest.discover import Arrival
from spendgraph.ingest.layout import Origin
from spendgraph.ingest.parse import Parser
from spendgraph.ingest.stage import parse_all
from spendgraph.runtime.ledger import Delivery, SourceState

TODAY = date(2024, 3, 31)


def parse_arrivals(staged, contents, settings):
    """The rows of a source's arrivals, whose bytes are given by location. They are counted too."""
    source, cells = settings.sources[staged.name], []
    for delivery, *_ in staged.arrivals:
        origin = Origin(delivery.name, delivery.location, staged.name, source)
        cells += read.read(origin, contents[delivery.location])
    parser = Parser(staged.name, settings, TODAY)
    parsed = parse_all(Batches(cells), parser, staged, hashed=False, trusted=False)
    staged.summaries = parsed.summaries
    staged.account([group for summary in parsed.summaries for group in summary.groups])
    batches = zip(parsed.summaries, parsed.local, strict=True)
    frames = [rows.to_pandas().sort_values("row").assign(file=s.file) for s, rows in batches]
    return pd.concat(
        [frame for frame in frames if len(frame)] or [pd.DataFrame()], ignore_index=True
    )


def read_files(files, name, settings, strict=False):
    """With `strict`, too many bad rows and a doubtful sign are errors, as in a run."""
    state = SourceState(deliveries={file: Delivery(name=file, location=file) for file in files})
    staged = Staged(name, state, list(map(Arrival, state.deliveries.values())))
    contents = {file: text.encode() if type(text) is str else text for file, text in files.items()}
    rows = parse_arrivals(staged, contents, settings)
    problem, share = validate.bad_rows([g for s in staged.summaries for g in s.groups], name)
    stops = [problem] * (share > settings.feed.max_bad_share)
    stops += [] if settings.sources[name].negative else validate.wrong_sign(state)
    if strict and stops:
        raise UserError(stops[0])
    return rows
