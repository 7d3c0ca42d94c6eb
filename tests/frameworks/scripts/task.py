"""What the three training scripts share: a regression, and the files that they leave."""

import json
import os
import time
from pathlib import Path

import torch

EPOCHS = 12
CHECKPOINTS = Path(os.environ["FABRIC_CHECKPOINT_DIR"])


def dataset():
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())


def network():
    torch.manual_seed(2)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


def optimizer(parameters):
    # It has state of its own, so a resumed run that lost it would end elsewhere.
    return torch.optim.Adam(parameters, lr=0.01)


def announce(epoch):
    """A first run that is to be interrupted slows down, to give the test time."""
    print(f"epoch {epoch}", flush=True)
    if os.environ["FABRIC_RUN"] == "1" and epoch >= 2:
        time.sleep(float(os.environ.get("FABRIC_PARAM_PAUSE", "0")))


def publish(model, *, world_size, first_epoch):
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    facts = {"world_size": world_size, "first_epoch": first_epoch, "threads": torch.get_num_threads()}
    Path(os.environ["FABRIC_OUTPUT_DIR"], "result.json").write_text(json.dumps(facts | {"weights": weights}))
