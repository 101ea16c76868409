"""An ordinary night after three years, beside one after 13 months: python -m benchmarks.aged [SIZE]

Nobody can wait for a thousand nights, so they are written straight into a copy of the warehouse
of benchmarks.night: its purchases and offer events again, 13 and 26 months earlier; 2,000 ended
campaigns; a partition for each past night in every nightly table; and the ledger's notes of them.
A past night has 2,000 rows of each record, and one row of each table of scores.
"""

import sys
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from deltalake import DeltaTable, write_deltalake

from benchmarks.night import NIGHT, friday, landed, linked, saturday
from benchmarks.timing import print_jobs
from spendgraph import tables
from spendgraph.core.cadence import DAY, Cadence
from spendgraph.runtime.ledger import FOLDER, Delivery, Ledger

ENDED, RECORD_ROWS = 2_000, 2_000
SHIFTS = (396 * DAY, 792 * DAY)
NIGHTS = [NIGHT - ago * DAY for ago in range(250, 1_350)]  # before any open campaign's window


def stored(folder):
    """deltalake can't read for one of its own writes, so Arrow opens the files."""
    table = DeltaTable(folder)
    schema = table.to_pyarrow_dataset().schema
    by = pa.schema(map(schema.field, table.metadata().partition_columns))
    return ds.dataset(table.file_uris(), schema, partitioning=ds.partitioning(by, flavor="hive"))


def changed(rows, **columns):
    """With these values, in those of the columns that it has."""
    for name in columns.keys() & set(rows.schema.names):
        field, values = rows.schema.field(name), columns[name]
        values = values if isinstance(values, pa.Array) else pa.repeat(values, len(rows))
        rows = rows.set_column(rows.schema.get_field_index(name), field, values.cast(field.type))
    return rows


def append(folder, batches, schema, partition):
    rows = pa.RecordBatchReader.from_batches(schema, batches)
    write_deltalake(folder, rows, mode="append", partition_by=partition)
    DeltaTable(folder).create_checkpoint()


def shifted(rows, shift):
    day = pc.subtract(rows["date"], shift).cast(pa.date32())
    month, time = pc.floor_temporal(day, unit="month"), pc.subtract(rows["timestamp"], shift)
    return changed(rows, date=day, month=month, timestamp=time, campaign_id="ended-0")


def age(warehouse):
    for table in (tables.PURCHASES, tables.OFFER_EVENTS):
        rows = stored(warehouse / table.name)
        older = (shifted(batch, shift) for shift in SHIFTS for batch in rows.to_batches())
        append(warehouse / table.name, older, rows.schema, "month")

    terms = stored(warehouse / "campaign_versions").head(1).to_batches()[0]
    starts = pd.date_range(NIGHTS[-1], NIGHTS[0], ENDED).date
    versions = (
        changed(
            terms,
            campaign_id=f"ended-{n}",
            end_date=day + 30 * DAY,
            **dict.fromkeys(("as_of", "first_night", "start_date"), day),
        )
        for n, day in enumerate(starts)
    )
    append(warehouse / "campaign_versions", versions, terms.schema, None)

    file = max((warehouse / FOLDER).glob("*.json"))
    ledger = Ledger.parse(file.read_bytes())
    for table in map(tables.ALL.get, ledger.versions):
        if table.cadence is Cadence.NIGHTLY and not table.copy and table is not tables.PUBLISHED:
            sample = stored(warehouse / table.name).head(RECORD_ROWS if table.record else 1)
            past = (
                changed(rows, as_of=day, date=day, purchased_on=day, campaign_id=f"ended-{n}")
                for (n, day), rows in product(
                    enumerate(NIGHTS), sample.combine_chunks().to_batches()
                )
            )
            append(warehouse / table.name, past, sample.schema, "as_of")
            ledger.changed[table.name] = dict.fromkeys(NIGHTS, 1) | ledger.changed[table.name]
    for name, builds in ledger.builds.items():
        if last := builds.get(NIGHT - DAY):
            ledger.builds[name] = dict.fromkeys(NIGHTS, last) | builds
    for (day, rows), shift in product(list(ledger.purchases_by_day().items()), SHIFTS):
        file_name, days = f"archived-{day - shift}", {day - shift: rows}
        delivery = Delivery(
            name=file_name, location=file_name, digest=file_name, days=days, held=days
        )
        ledger.sources["transactions"].deliveries[file_name] = delivery
        ledger.changed["purchases"].setdefault(day - shift, 1)
    ledger.published |= set(NIGHTS)
    file.unlink()  # it is a hard link to the young warehouse's
    file.write_bytes(ledger.dump())


def main(name="250000"):
    young = friday(landed(name), "ours", sys.executable)
    old = linked(young, young.with_name("aged"))
    age(old / "friday")
    for label, folder in {"13 months": young, "3 years": old}.items():
        result = saturday(folder)
        print_jobs(result)
        print(f"{label}: {result['seconds']:.1f} s, {result['megabytes']:.1f} MB added\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
