"""Plain PyTorch. On TERM it finishes the epoch, with its loader workers, and saves."""

import os
import signal
import sys

import task
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

terms = []
signal.signal(signal.SIGTERM, lambda number, _: terms.append(number))
dist.init_process_group("gloo")
model = task.network()
optimizer, file, first_epoch = task.optimizer(model.parameters()), task.CHECKPOINTS / "state.pt", 0
if file.exists():
    state = torch.load(file)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first_epoch = state["epoch"] + 1
parallel = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
sampler = DistributedSampler(task.dataset())
loader = DataLoader(sampler.dataset, batch_size=4, sampler=sampler, num_workers=1, persistent_workers=True)

for epoch in range(first_epoch, task.EPOCHS):
    task.announce(epoch)
    sampler.set_epoch(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(inputs), targets).backward()
        optimizer.step()
    dist.all_reduce(told := torch.tensor(len(terms)))
    if dist.get_rank() == 0 and (told or "FABRIC_PARAM_PERIODIC" in os.environ):
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, file)
    if told:
        dist.barrier()
        print(f"rank {dist.get_rank()} had TERM {len(terms)} times")
        sys.exit(143)

if dist.get_rank() == 0:
    task.publish(model, world_size=dist.get_world_size(), first_epoch=first_epoch)
dist.destroy_process_group()
