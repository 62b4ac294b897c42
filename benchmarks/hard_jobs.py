"""Jobs that are hard to plan, of any size. The same arguments give the same job."""

import random

BIG_CLOUDS = ["aws", "gcp", "azure"]
HOURS = {"H100": 1, "A100": 1.7, "L4": 4, "T4": 6}
DEADLINE_HOURS = 9
FOUR_PREPAID_NODES = {
    "prepaid": [{"cloud": "aws", "region": "us-east-1", "instance_type": "p5.48xlarge", "nodes": 4}]
}


def sweep_with_deadline(tasks, seed=0):
    """A CPU task, chains of two GPU tasks that each have hours of their own, and a CPU task."""
    generator = random.Random(seed)

    def on_gpu(name, after):
        factor = generator.uniform(0.5, 2)
        return {
            "name": name,
            "after": [after],
            "resources": {"infra": BIG_CLOUDS, "any_of": [{"accelerators": gpu} for gpu in HOURS]},
            "hours": {
                gpu: round(hours * factor * generator.uniform(0.9, 1.1), 2)
                for gpu, hours in HOURS.items()
            },
            "output_gb": generator.randint(1, 50),
        }

    chains = range((tasks - 2) // 2)
    listed = [{"name": "prepare", "resources": {"cpus": "8+"}, "hours": 0.5, "output_gb": 100}]
    for chain in chains:
        listed += [on_gpu(f"train{chain}", "prepare"), on_gpu(f"score{chain}", f"train{chain}")]
    scores = [f"score{chain}" for chain in chains]
    listed.append({"name": "report", "resources": {"cpus": "4+"}, "hours": 0.5, "after": scores})
    return {"tasks": listed, "deadline_hours": DEADLINE_HOURS}


def sweep_in_lanes(tasks, seed=0):
    """The same with turns to take, which tie every chain to others, so it does not fall apart."""
    return sweep_with_deadline(tasks, seed) | {"max_parallel": 32, "deadline_hours": 24}


def fan_out(tasks, seed=0):
    """One task, and then tasks that all want the same eight H100s, each for its own hours."""
    generator = random.Random(seed)
    listed = [{"name": "prepare", "resources": {"cpus": "8+"}, "hours": 0.5, "output_gb": 100}]
    for number in range(1, tasks):
        hours = round(generator.uniform(1, 8), 2)
        task = {"resources": {"accelerators": "H100:8"}, "hours": hours, "after": ["prepare"]}
        listed.append({"name": f"train{number}", **task})
    return {"tasks": listed}


def each_its_own_memory(tasks, seed=0):
    """CPU tasks of which no two ask for the same."""
    return {
        "tasks": [
            {"name": f"shard{number}", "resources": {"memory": f"{8 + seed + number}+"}}
            for number in range(tasks)
        ]
    }
