"""DuckDB connections, and what becomes of them when the process forks.

A child inherits a connection's memory but not its threads. Using the connection there can hang,
and closing it crashes, even at exit. So a child never touches what it inherits: the connections
stay open for ever, and their owners start again with new ones.
"""

import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection

# Keyed by id, because this kind of collection can be copied while another thread adds to it.
_connections: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_resets: dict[int, tuple[weakref.ref[object], Callable[[object], None]]] = {}
_keys = itertools.count()
_forking = threading.local()


def connect(*, one_thread: bool = False) -> Connection:
    """Open an empty database in memory."""
    # Left on, DuckDB would download an extension that a query happens to need.
    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    if one_thread:
        config["threads"] = 1
    if one_thread and not duckdb.__version__.startswith("1."):
        config["async_threads"] = 0  # DuckDB 2 starts these to read ahead in remote files
    connection = duckdb.connect(config=config)
    _connections[id(connection)] = connection
    # DuckDB draws the bar on stdout if it takes the process for an interactive one. A cursor starts
    # with it off. So does a notebook without ipywidgets, where the setting is refused.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    return connection


def new_cursor(connection: Connection) -> Connection:
    """Open another connection to the same database, which it may outlive."""
    cursor = connection.cursor()
    _connections[id(cursor)] = cursor
    return cursor


def reset_after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each forked child, for as long as its object lives.

    The method must forget the object's connections and locks, and open no new connection.
    """
    key = next(_keys)
    assert isinstance(method, MethodType)
    # A WeakMethod with a callback can print an error as the interpreter exits.
    _resets[key] = weakref.ref(method.__self__, partial(_resets.pop, key)), method.__func__


def _open_connections() -> list[Connection]:
    found = (reference() for reference in _connections.valuerefs())
    return [connection for connection in found if connection is not None]


def _before_fork() -> None:
    # The child drops what other threads held before any hook runs, which would close these.
    _forking.connections = _open_connections()


def _in_parent() -> None:
    _forking.connections = []


def _in_child() -> None:
    # A reference that is never released outlasts even the interpreter's clean-up at exit.
    for connection in (*_forking.connections, *_open_connections()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
    for reference, reset in list(_resets.values()):
        if (owner := reference()) is not None:
            reset(owner)


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
