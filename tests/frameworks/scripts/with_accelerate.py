"""Accelerate, started as `accelerate launch with_accelerate.py`. On TERM it finishes the epoch and saves."""

import signal
import sys

import task
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch.utils.data import DataLoader

terms = []
signal.signal(signal.SIGTERM, lambda number, _: terms.append(number))
accelerator = Accelerator(
    cpu=True,
    dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True, data_seed=3),
    kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
)
set_seed(3)
network = task.network()
loader = DataLoader(task.dataset(), batch_size=4, shuffle=True, num_workers=1, persistent_workers=True)
model, optimizer, loader = accelerator.prepare(network, task.optimizer(network.parameters()), loader)
progress, first_epoch = task.CHECKPOINTS / "epoch", 0
if progress.exists():
    accelerator.load_state(task.CHECKPOINTS)
    first_epoch = int(progress.read_text()) + 1

for epoch in range(first_epoch, task.EPOCHS):
    task.announce(epoch)
    loader.set_epoch(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
        optimizer.step()
    if accelerator.reduce(torch.tensor(len(terms)), "sum"):
        accelerator.save_state(task.CHECKPOINTS)
        if accelerator.is_main_process:
            progress.write_text(str(epoch))
        accelerator.wait_for_everyone()
        print(f"rank {accelerator.process_index} had TERM {len(terms)} times")
        sys.exit(143)

if accelerator.is_main_process:
    task.publish(network, world_size=accelerator.num_processes, first_epoch=first_epoch)
accelerator.end_training()
