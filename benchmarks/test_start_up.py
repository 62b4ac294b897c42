"""A new process that asks one question."""

import json
import sys

import pytest

from benchmarks.measuring import CLOUDS, in_turns
from catalog import Catalog

LIST_H100S = f"""
found = catalog.list_accelerators(name_filter="H100", clouds={CLOUDS})
on_aws = [offer for offer in found["H100"] if offer.cloud.lower() == "aws"]
print(json.dumps({{offer.instance_type: offer.price for offer in on_aws}}))
"""
BARE_QUERY = """
import duckdb, sys
query = f"FROM '{sys.argv[1]}' WHERE accelerator = 'H100' ORDER BY price LIMIT 10"
assert len(duckdb.connect().execute(query).fetchall()) == 10
"""
ROUNDS = range(25)


@pytest.fixture(scope="module")
def bare_duckdb(process, home, tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "offers.parquet"
    rows = "FROM offers ORDER BY accelerator, instance_type LIMIT 150000"
    Catalog(home).sql(rows).write_parquet(str(path))
    return warmed(lambda _: process(sys.executable, "-c", BARE_QUERY, path))


def warmed(run):
    """A first run compiles the bytecode and fills the file cache."""
    run(None)
    return run


def test_list_h100s(benchmark, table, process, home, peers_python, bare_duckdb):
    our_code = f"import json, catalog{LIST_H100S}"
    their_code = f"import json; from sky import catalog{LIST_H100S}"
    ours, theirs, floor = in_turns(
        benchmark,
        ROUNDS,
        warmed(lambda _: process(sys.executable, "-c", our_code, home=home)),
        (warmed(lambda _: process(peers_python, "-c", their_code)), 13),
        (bare_duckdb, 1),
    )
    our_prices, their_prices = (
        json.loads(timing.answers[0]["output"]) for timing in (ours, theirs)
    )
    assert our_prices and our_prices == pytest.approx(their_prices)
    work = "New process, import, list H100s"
    table.faster(work, ours, "SkyPilot", theirs, at_least=18)
    table.within(work, ours, "bare DuckDB", floor, at_most=1.2)
    table.memory(work, ours, "SkyPilot", theirs, at_most=110)


def test_gpus_command(benchmark, table, process, command, home, bare_duckdb):
    gpus = warmed(lambda _: process(command, "gpus", "H100", home=home))
    ours, floor = in_turns(benchmark, ROUNDS, gpus, (bare_duckdb, 1))
    assert "p5.48xlarge" in ours.answers[0]["output"]
    table.within("`offerbook gpus H100`, whole process", ours, "bare DuckDB", floor, at_most=2)
