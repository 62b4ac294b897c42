"""A 500 MB regional price list: our streaming parse against pandas' whole-file read.

Each side times itself by the clock, after its imports: pandas keeps a second core busy, so CPU
time would flatter us.
"""

import itertools
import sys

import pytest

from benchmarks.measuring import Run, in_turns
from catalog.facts.machines import machine_table
from catalog.store.layout import checksum
from scripts.replays.aws import PLAIN_LINUX

FILE_BYTES = 500_000_000
# The real file has about 90 columns, many of them empty.
OTHER_COLUMNS = {f"Other {n}": f"attribute {n} text" if n % 3 == 0 else "" for n in range(65)}
SOFTWARE = [
    ("Linux", "NA", "RunInstances"),
    *(("Linux", f"SQL {n}", f"RunInstances:000{n}") for n in range(3)),
    *(("Windows", f"SQL {n}", f"RunInstances:010{n}") for n in range(4)),
    *((system, "NA", "RunInstances:0010") for system in ("RHEL", "SUSE", "Ubuntu Pro")),
]
RESERVED = [
    {"TermType": "Reserved", "LeaseContractLength": lease, "OfferingClass": kind}
    | {"PurchaseOption": option, "Unit": unit}
    for lease in ("1yr", "3yr")
    for kind in ("standard", "convertible")
    for option in ("No Upfront", "Partial Upfront", "All Upfront")
    for unit in (("Hrs",) if option == "No Upfront" else ("Hrs", "Quantity"))
]
# As in a refresh, the thinned file is read twice: to check it, and to price it.
OURS = """
from collections import Counter
from pathlib import Path
from fetchers.aws import price_list, thinning
from fetchers.aws.offers import OfferBuilder, Region
start = time.perf_counter()
kept = Path(sys.argv[1] + ".gz")
with open(sys.argv[1], "rb") as source:
    thinning.thin(source, kept)
price_list.read(kept, "us-east-1", Counter())
listed = price_list.read(kept, "us-east-1", Counter())
offers = OfferBuilder({}, Counter()).offers(Region("us-east-1", listed))
count = sum(bool(offer.price) for offer in offers)
"""
PANDAS = """
import pandas
start = time.perf_counter()
count = len(pandas.read_csv(sys.argv[1], skiprows=1))
"""


def line(values):
    return ",".join(f'"{value}"' if value else "" for value in values) + "\n"


def rows_of(name, number):
    statuses = ("Used", "UnusedCapacityReservation", "AllocatedCapacityReservation")
    products = itertools.product(SOFTWARE, ("Shared", "Dedicated"), statuses)
    for index, ((system, software, operation), tenancy, status) in enumerate(products):
        product = PLAIN_LINUX | OTHER_COLUMNS | {"SKU": f"{number:08X}{index:08X}"}
        product |= {"Instance Type": name, "Region Code": "us-east-1", "Tenancy": tenancy}
        product |= {"Operating System": system, "Pre Installed S/W": software}
        product |= {"operation": operation, "CapacityStatus": status}
        for term, change in enumerate([{}, *RESERVED] if status == "Used" else [{}]):
            price = f"{1 + number / 7 + index / 11 + term / 13:.10f}"
            yield line((product | change | {"PricePerUnit": price}).values())


@pytest.fixture
def regional_file(tmp_path):
    path, names = tmp_path / "index.csv", itertools.cycle(machine_table("aws"))
    types, rows = set(), 0
    with path.open("w") as file:
        file.write(line(["FormatVersion", "v1.0"]) + line(PLAIN_LINUX | OTHER_COLUMNS))
        while file.tell() < FILE_BYTES:
            lines = list(rows_of(name := next(names), rows))
            file.writelines(lines)
            types.add(name)
            rows += len(lines)
    yield path, len(types), rows
    path.unlink()


def test_a_large_price_list(benchmark, table, process, regional_file):
    path, types, rows = regional_file

    def run(code):
        def once(_):
            checksum(path)  # so that neither side has to wait for the disk
            script = f"import sys, time\n{code}\nprint(count, time.perf_counter() - start)"
            answer = process(sys.executable, "-c", script, path).answer
            answer["output"], seconds = answer["output"].split()
            return Run(float(seconds), float(seconds), answer)

        return once

    for code in ("import fetchers.aws", "import pandas"):  # compiles their bytecode
        process(sys.executable, "-c", code)
    ours, pandas = in_turns(benchmark, range(9), run(OURS), (run(PANDAS), 1))
    assert [int(timing.answers[0]["output"]) for timing in (ours, pandas)] == [3 * types, rows]
    work = "Parse a 500 MB AWS price list"
    table.faster(work, ours, "pandas", pandas, at_least=3)
    table.memory(work, ours, "pandas", pandas, at_most=500)
