import subprocess
import sys

import pytest

FORK_WHILE_PAUSED = """
import gc, os, sys, threading
from catalog.gc_pause import collector_paused

def work():
    with collector_paused():
        paused.set()
        forked.wait()

if sys.argv[1] == "off":
    gc.disable()
paused, forked = threading.Event(), threading.Event()
threading.Thread(target=work).start()
paused.wait()
if os.fork() == 0:
    print("on" if gc.isenabled() else "off", flush=True)
    os._exit(0)
forked.set()
os.wait()
"""


@pytest.mark.parametrize("state", ["on", "off"])
def test_a_child_forked_during_a_pause_has_the_collector_as_the_program_set_it(state):
    command = [sys.executable, "-c", FORK_WHILE_PAUSED, state]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == state
