"""Importing the whole reference catalog, against DuckDB's plain copy of its files."""

import sys

from benchmarks.measuring import in_turns
from catalog import Catalog

# Azure's file has unquoted commas in its last column, which only the lenient mode reads. That
# mode guesses some files' dialect wrongly, so it is given.
BARE_COPY = """
import duckdb, pathlib, sys
source, target = map(pathlib.Path, sys.argv[1:])
target.mkdir()
options = "strict_mode = false, header = true, skip = 0, delim = ',', quote = '\\"'"
connection = duckdb.connect()
for file in source.glob("*/vms.csv"):
    copy = target / f"{file.parent.name}.parquet"
    connection.execute(f"COPY (FROM read_csv('{file}', {options})) TO '{copy}'")
"""
# GCP's prices are joined from several rows, so its offers do not have the file's own.
COMPARABLE = ["aws", "azure", "lambda"]


def test_import_of_the_reference_catalog(
    benchmark, table, process, command, reference_data, tmp_path
):
    source = reference_data / "skypilot-catalog"

    def our_import(turn):
        return process(command, "import", source, home=tmp_path / f"home{turn}")

    def bare_copy(turn):
        return process(sys.executable, "-c", BARE_COPY, source, tmp_path / f"copy{turn}")

    for run in (our_import, bare_copy):  # which compiles the bytecode
        run("")
    ours, floor = in_turns(benchmark, range(9), our_import, (bare_copy, 1))
    imported = Catalog(tmp_path / "home")
    own = {cloud for cloud, held in imported.snapshots().items() if not held.is_starter}
    assert own == {file.stem for file in (tmp_path / "copy").iterdir()}
    for cloud in COMPARABLE:
        our_prices = imported.sql(f"""
            SELECT instance_type, region, min(price) FROM offers
            WHERE cloud = '{cloud}' AND market = 'on_demand' AND price > 0 GROUP BY ALL""")
        their_prices = imported.sql(f"""
            SELECT InstanceType, Region, round(min(Price), 9)
            FROM '{tmp_path / "copy" / cloud}.parquet' WHERE Price > 0 GROUP BY ALL""")
        assert set(our_prices.fetchall()) == set(their_prices.fetchall()) != set()
    table.within("Import the reference catalog", ours, "DuckDB's copy", floor, at_most=8)
