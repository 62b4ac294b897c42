"""Tasks that differ only in size share the work of finding offers, and that changes no answer."""

import gc
import pickle
import random
import threading

import pytest

import catalog
import optimizer
from catalog.gc_pause import collector_paused
from catalog.query.search import TIE_BREAK
from optimizer.candidate import Candidate
from optimizer.exemplars import Exemplars
from optimizer.offer_search import OfferSearch
from optimizer.offer_table import OfferTable
from tests.support.offers import offer

pytestmark = [
    pytest.mark.with_starter,
    pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning"),
]

PLACES = ["gcp/us-central1", "oci/us-ashburn-1", "linode/us-east", "aws/us-east-1"]


def sizes(count):
    draw = random.Random(count)
    return [
        {"cpus": draw.choice([None, "2", "4+", "6", "24+"]), "memory": f"{draw.randint(1, 90)}+"}
        for _ in range(count)
    ]


def job_of(sizes, **more):
    return {"tasks": [{"resources": {"infra": PLACES, **size, **more}} for size in sizes]}


def answers(task):
    return (
        task.offer,
        task.cost,
        task.notes,
        task.runners_up,
        len(task.failover),
        task.failover[:30],
    )


@pytest.mark.parametrize("more", [{}, {"market": ["spot", "on_demand"], "host": "any"}])
def test_a_task_gets_what_it_would_get_alone(more, monkeypatch):
    monkeypatch.setattr("optimizer.families._SIZES_MADE_AT_ONCE", 4)
    wanted = [*sizes(8), {"memory": "9x"}, {"cpus": "6", "memory": "20"}]
    together = optimizer.plan(job_of(wanted, **more))
    assert "$_6_20" in together.tasks[-1].offer.instance_type  # no stored size has that
    for position in (0, 5, 8, 9):
        [alone] = optimizer.plan(job_of([wanted[position]], **more)).tasks
        assert answers(together.tasks[position]) == answers(alone)


def test_more_sizes_take_no_more_queries(monkeypatch):
    engine, queries = catalog.default_catalog().engine, []
    optimizer.plan(job_of(sizes(2)))
    rows = engine.rows
    monkeypatch.setattr(engine, "rows", lambda query: queries.append(query) or rows(query))
    optimizer.plan(job_of(sizes(40)))
    assert 0 < len(queries) <= 3


def test_a_table_gives_back_the_offers_of_its_query_in_order():
    engine = catalog.default_catalog().engine
    source = engine.scan(["vast", "runpod", "primeintellect", "do", "linode"])
    table = OfferTable(engine, f"SELECT *, NULL::INTEGER AS request FROM {source}", [])
    expected = engine.offers(source, f"ORDER BY {TIE_BREAK}")
    assert len(table.machines) < len(expected)
    assert [table.offer(row) for row in range(len(table))] == expected


def test_a_failover_list_is_one_order_however_far_it_is_read():
    twice = [{"cpus": "4+"}, {"memory": "16+"}]  # most offers meet both
    resources = {"infra": "linode", "any_of": twice}
    plan = optimizer.plan({"resources": resources})
    entries = list(plan.tasks[0].failover)
    assert len({entry.offer.key for entry in entries}) == len(entries) > 100
    extra_costs = [entry.extra_cost for entry in entries[:100]]
    assert extra_costs == sorted(extra_costs)
    assert plan.tasks[0].failover[-1] == entries[-1]
    assert list(pickle.loads(pickle.dumps(plan)).tasks[0].failover) == entries


def test_the_index_of_a_warm_process_finds_what_a_query_does():
    def failover(source, resources, nodes):
        plan = optimizer.plan({"resources": resources, "num_nodes": nodes}, catalog=source)
        return list(plan.tasks[0].failover)

    requests = [
        ({"accelerators": "H100:8"}, 1),
        ({"accelerators": "H100:8"}, 4),
        ({"accelerators": "L4", "continent": "EU", "market": "spot"}, 1),
    ]
    warm = catalog.Catalog()
    for request in requests * 2:
        failover(warm, *request)
    assert warm.engine.kept("index of accelerated", lambda: None) is not None
    for request in requests:
        assert failover(warm, *request) == failover(catalog.Catalog(), *request)


def tables():
    return sum(isinstance(one, OfferTable) for one in gc.get_objects())


def test_tasks_with_different_price_caps_share_one_table():
    caps = [0.2, 0.5, 1]
    tasks = [{"resources": {"infra": "linode", "max_hourly_cost": cap}} for cap in caps]
    with collector_paused():
        before = tables()
        plan = optimizer.plan({"tasks": tasks})
        assert tables() == before + 1
    for cap, task in zip(caps, plan.tasks, strict=True):
        assert cap / 2 < max(entry.hourly_price for entry in task.failover) <= cap


def test_a_plan_that_is_dropped_frees_its_tables_at_once():
    with collector_paused():
        before = tables()
        plan = optimizer.plan({"resources": {"infra": "linode", "memory": "8+"}})
        assert plan.tasks[0].failover and tables() > before
        del plan
        assert tables() == before


@pytest.mark.parametrize(
    "size",
    [{}, {"cpus": "2"}, {"memory": "4x"}, {"cpus": "6+", "memory": "20"}, {"max_hourly_cost": 0.3}],
    ids=str,
)
def test_a_table_admits_and_ranks_the_machines_that_sql_would(size, monkeypatch):
    def failover():
        job = {"resources": {"infra": ["gcp/us-west4", "oci/us-ashburn-1"], **size}}
        return list(optimizer.plan(job).tasks[0].failover)

    from_tables = failover()
    monkeypatch.setattr(OfferSearch, "_reads_tables", False)
    assert failover() == from_tables


def test_a_frontier_pickles_though_its_failover_lists_are_too_long_to_keep(monkeypatch):
    monkeypatch.setattr("optimizer.finder._MOST_CANDIDATES_KEPT", 0)
    tasks = [{"resources": {"infra": "linode", "cpus": f"{cpus}+"}} for cpus in (2, 4, 6, 8)]
    either = {"resources": {"infra": "aws/us-east-1"}, "hours": {"T4": 3, "A10G": 2}}
    plans = optimizer.frontier({"tasks": [*tasks, either]})
    assert len(plans) > 1
    copies = pickle.loads(pickle.dumps(plans))
    for copy, task in zip(copies[-1].tasks, plans[-1].tasks, strict=True):
        assert answers(copy) == answers(task)


def test_offer_keys_are_whole_while_another_thread_adds_exemplars(monkeypatch):
    candidate = Candidate(offer("aws", "m5.2xlarge", 1), *[None] * 7)
    exemplars = Exemplars([candidate] * 2)
    other = threading.Thread(target=exemplars.add, args=([candidate],))
    numbered = exemplars.numbered

    def numbered_and_interrupted(figure):
        found = numbered(figure)
        if other.ident is None:
            other.start()
            other.join(0.05)
        return found

    monkeypatch.setattr(exemplars, "numbered", numbered_and_interrupted)
    assert exemplars.offer_keys().tolist() == [0, 0]
    other.join()
