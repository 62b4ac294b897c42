"""A history of six-hourly snapshots, each as large as a real one, in which prices move."""

from datetime import timedelta
from functools import partial

import numpy
import pyarrow as pa
import pyarrow.parquet as pq

from catalog.store.layout import Store
from catalog.store.writer import writing

STEP = timedelta(hours=6)
# The share of prices that move from one snapshot to the next, each by up to 5%.
SPOT_MOVING, OTHERS_MOVING = 0.2, 0.01


def write_history(model, home, count):
    """Store `count` snapshots that end at the time of `model`, and start from its prices."""
    file = pq.ParquetFile(model.path)
    texts = [field.name for field in file.schema_arrow if field.type == pa.string()]
    # Text that is already a dictionary is written several times as fast.
    table = pq.ParquetFile(model.path, read_dictionary=texts).read().combine_chunks()
    group_sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
    # Offers that share a price, as a region's zones do, go on sharing it.
    prices, price_of_row = numpy.unique(table["price"].to_numpy(), return_inverse=True)
    chance = numpy.full(len(prices), OTHERS_MOVING)
    chance[price_of_row[table["market"].cast(pa.string()).to_numpy() == "spot"]] = SPOT_MOVING
    random = numpy.random.default_rng(0)
    with writing(Store.at(home), model.cloud) as writer:
        for steps_ago in reversed(range(count)):
            moment = model.observed_at - steps_ago * STEP
            moved = (prices * random.uniform(0.95, 1.05, len(prices))).round(6)
            prices = numpy.where(random.random(len(prices)) < chance, moved, prices)
            table = _with(table, "price", pa.array(prices[price_of_row], from_pandas=True))
            table = _with(table, "observed_at", pa.repeat(moment.replace(tzinfo=None), len(table)))
            write = partial(_write, table, group_sizes)
            writer.add(write, source=model.source, observed_at=moment, rows=len(table))


def _with(table, name, values):
    return table.set_column(table.column_names.index(name), name, values)


def _write(table, group_sizes, path):
    with pq.ParquetWriter(path, table.schema, compression="zstd", store_schema=False) as writer:
        start = 0
        for size in group_sizes:
            writer.write_table(table.slice(start, size))
            start += size
