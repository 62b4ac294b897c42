"""DuckDB draws its progress bar on stdout, in the middle of whatever a program prints there."""

import subprocess
import sys

import pytest

# DuckDB turns the bar on where the main module has no file, as under `python -c`.
SETTINGS = """
from catalog import Catalog
query = "SELECT current_setting('enable_progress_bar')"
print(Catalog().engine.rows(query), Catalog().sql(query).fetchall())
"""
# There, without ipywidgets, DuckDB refuses any change to the setting.
AS_IN_A_NOTEBOOK = """
import sys, types
sys.modules["ipywidgets"] = None
sys.modules["IPython"] = ipython = types.ModuleType("IPython")
ipython.get_ipython = lambda: types.SimpleNamespace(config={"IPKernelApp": {}})
"""


@pytest.mark.parametrize("start", ["", AS_IN_A_NOTEBOOK], ids=["prompt", "notebook"])
def test_no_connection_draws_a_progress_bar(start):
    command = [sys.executable, "-c", start + SETTINGS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout == "[(False,)] [(False,)]\n", result.stderr
