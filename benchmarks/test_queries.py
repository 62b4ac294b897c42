"""Queries in a process that has already answered some."""

import itertools
import random
import sys

import pytest

from benchmarks.measuring import CLOUDS, Run, in_turns, side
from catalog import Catalog

CLOUD_ORDERS = [list(order) for order in itertools.permutations(CLOUDS)]
# SkyPilot lists GCP's GPUs apart from their hosts, so its prices there are not of machines.
COMPARABLE = ["aws", "azure", "lambda"]
GPUHUNT_ITEMS = f"""
    SELECT cloud AS provider, instance_type AS instance_name,
        concat_ws('/', cloud, region, zone) AS location, price, vcpus AS cpu, memory_gib AS memory,
        coalesce(ceil(accelerator_count), 0)::INT AS gpu_count, accelerator AS gpu_name,
        accelerator_memory_gb AS gpu_memory, market = 'spot' AS spot
    FROM offers WHERE price IS NOT NULL AND cloud IN {CLOUDS} ORDER BY price"""


def compare(benchmark, function, cases, offerbook, peer, step):
    """Both sides' Runs, and their answers in pairs. The first case only warms them up."""
    first, *timed = cases
    for call in (offerbook, offerbook, peer):  # Offerbook loads a table at its second use
        call(function, **first)
    ours, theirs = in_turns(
        benchmark,
        timed,
        lambda case: offerbook(function, **case),
        (lambda case: peer(function, **case), step),
    )
    return ours, theirs, list(zip(ours.answers[::step], theirs.answers, strict=True))


def assert_same_listings(pairs):
    for pair in pairs:
        ours, theirs = (
            {(cloud, name): price for cloud, name, price in rows if price and cloud in COMPARABLE}
            for rows in pair
        )
        assert theirs and {key: ours.get(key) for key in theirs} == pytest.approx(theirs)


def test_list_all_accelerators(benchmark, table, offerbook, skypilot):
    cases = [{"clouds": CLOUDS, "name_filter": "H100"}]
    cases += [{"clouds": order} for order in CLOUD_ORDERS]
    *runs, pairs = compare(benchmark, "list_accelerators", cases, offerbook, skypilot, len(cases))
    assert_same_listings(pairs)
    table.faster("Warm `list_accelerators()`", runs[0], "SkyPilot", runs[1], at_least=300)


def test_list_accelerators_by_name(benchmark, table, offerbook, skypilot):
    # Each pattern is new to both sides, and finds the same machines.
    cases = [{"clouds": CLOUDS, "name_filter": f"H100|absent{n}"} for n in range(41)]
    *runs, pairs = compare(benchmark, "list_accelerators", cases, offerbook, skypilot, 20)
    assert_same_listings(pairs)
    work = "Warm `list_accelerators(name_filter=...)`"
    table.faster(work, runs[0], "SkyPilot", runs[1], at_least=300)


def test_first_listings_of_a_process(
    benchmark, table, environment, home, peers_python, price_lists
):
    first, *timed = [{"clouds": CLOUDS, "name_filter": f"H100|absent{n}"} for n in range(5)]

    # Neither side's first call is timed. Ours keeps that call's table, so the rest load nothing.
    def in_a_new_process(name, python):
        def four_calls(_):
            with side(name, python, environment | {"OFFERBOOK_HOME": str(home)}) as call:
                call("list_accelerators", **first)
                cpu, wall, answers = zip(
                    *(call("list_accelerators", **case) for case in timed), strict=True
                )
            return Run(sum(cpu), sum(wall), answers)

        return four_calls

    ours, theirs = in_turns(
        benchmark,
        range(7),
        in_a_new_process("offerbook", sys.executable),
        (in_a_new_process("skypilot", peers_python), 7),
    )
    assert_same_listings(zip(ours.answers[0], theirs.answers[0], strict=True))
    work = "The four `list_accelerators(name_filter=...)` after a process's first"
    table.faster(work, ours, "SkyPilot", theirs, at_least=400)


def test_search_for_h100_offers(
    benchmark, table, offerbook, home, peers_python, environment, tmp_path
):
    items = tmp_path / "items.json"
    Catalog(home).sql(f"COPY ({GPUHUNT_ITEMS}) TO '{items}'")
    cases = [{"clouds": CLOUDS, "max_price": 200 - 2 * n} for n in range(41)]
    with side("gpuhunt", peers_python, environment) as gpuhunt:
        count = gpuhunt("load", path=items).answer
        *runs, pairs = compare(benchmark, "search", cases, offerbook, gpuhunt, 4)
    for ours, theirs in pairs:
        assert ours and sorted(ours) == sorted(theirs)
    work = f"Warm search for H100s in {count:,} offers"
    table.faster(work, runs[0], "gpuhunt", runs[1], at_least=50)


def test_get_hourly_cost(benchmark, table, offerbook, skypilot, home):
    priced = Catalog(home).sql(f"""
        SELECT DISTINCT instance_type, market = 'spot', region, cloud FROM offers
        WHERE price IS NOT NULL AND cloud IN {COMPARABLE} ORDER BY ALL""")
    cases = [
        {"instance_type": name, "use_spot": spot, "region": region, "zone": None, "clouds": cloud}
        for name, spot, region, cloud in random.Random(0).sample(priced.fetchall(), 201)
    ]
    *runs, pairs = compare(benchmark, "get_hourly_cost", cases, offerbook, skypilot, 1)
    assert [ours for ours, _ in pairs] == pytest.approx([theirs for _, theirs in pairs])
    table.faster("Warm `get_hourly_cost`", runs[0], "SkyPilot", runs[1], at_least=10)
