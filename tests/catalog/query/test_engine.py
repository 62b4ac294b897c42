import duckdb
import pytest

from catalog import Catalog
from catalog.query import engine

pytestmark = pytest.mark.usefixtures("sample")
THREADS = "SELECT current_setting('threads')"


def test_a_small_catalog_takes_more_threads_only_once_it_has_had_work(monkeypatch):
    small = Catalog().engine
    assert small.rows(THREADS) == [(1,)]
    monkeypatch.setattr(engine, "_SECONDS_ON_ONE_THREAD", 0)
    assert small.rows(THREADS) == duckdb.connect().execute(THREADS).fetchall()


def test_a_large_catalog_starts_with_every_thread(monkeypatch):
    monkeypatch.setattr(engine, "_SMALL_CATALOG_ROWS", 1)
    assert Catalog().engine.rows(THREADS) == duckdb.connect().execute(THREADS).fetchall()
