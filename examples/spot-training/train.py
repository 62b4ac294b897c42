"""A stand-in for a training script, which goes on from its newest checkpoint."""

import json
import os
import time
from pathlib import Path

CHECKPOINTS = Path("/checkpoints")
EPOCHS = int(os.environ["EPOCHS"])

saved = sorted(CHECKPOINTS.glob("epoch-*.json"))
state = json.loads(saved[-1].read_text()) if saved else {"epoch": 0, "loss": 1.0}
print(f"starting after epoch {state['epoch']}", flush=True)

while state["epoch"] < EPOCHS:
    time.sleep(30)  # your training goes here
    state = {"epoch": state["epoch"] + 1, "loss": state["loss"] / 2}
    # A file is uploaded once it is closed, so the bucket never holds half a checkpoint.
    (CHECKPOINTS / f"epoch-{state['epoch']:04}.json").write_text(json.dumps(state))
    print(f"epoch {state['epoch']}: loss {state['loss']}", flush=True)

Path("out").mkdir(exist_ok=True)
Path("out/model.json").write_text(json.dumps(state) + "\n")
