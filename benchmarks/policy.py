"""A small policy, trained by behavior cloning, and its success in the simulator."""

import subprocess
from pathlib import Path

import numpy as np

from tests.support.processes import ROOT, TOOLS

SEEDS, ROLLOUTS, STEPS, BATCH, WIDTH = 5, 50, 3000, 256, 128
INPUTS = "observation.state", "observation.environment_state"


def simulator(*arguments):
    command = [TOOLS / "metaworld/bin/python", ROOT / "benchmarks/simulator.py", *arguments]
    run = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return run.stdout


def train(rows, seed):
    """Every set gets the same number of steps, on rows that are drawn uniformly."""
    import torch

    torch.manual_seed(seed)
    inputs = np.hstack([rows[name].to_list() for name in INPUTS])
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-2
    inputs = torch.tensor((inputs - mean) / spread, dtype=torch.float32)
    actions = torch.tensor(rows["action"].to_list())
    sizes = [(inputs.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, actions.shape[1])]
    first, second, last = layers = [torch.nn.Linear(*size) for size in sizes]
    network = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for drawn in torch.randint(len(inputs), (STEPS, BATCH)):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(network(inputs[drawn]), actions[drawn]).backward()
        optimizer.step()
        schedule.step()
    weights = {f"weights{n}": layer.weight.detach().numpy() for n, layer in enumerate(layers)}
    biases = {f"bias{n}": layer.bias.detach().numpy() for n, layer in enumerate(layers)}
    np.savez(path := Path(f"policy{seed}.npz"), mean=mean, spread=spread, **weights, **biases)
    return path


def success(task, rows_by_seed):
    """The share of successful rollouts, for a policy from each seed's rows."""
    policies = [train(rows, seed) for seed, rows in enumerate(rows_by_seed)]
    return [float(share) for share in simulator("roll-out", task, ROLLOUTS, *policies).split()]
