"""Lightning, started as `python with_lightning.py`. It saves after each epoch, and handles TERM itself."""

import os

import lightning
import task
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, DistributedSampler


class Regression(lightning.LightningModule):
    first_epoch = None

    def __init__(self):
        super().__init__()
        self.network = task.network()

    def on_train_epoch_start(self):
        self.first_epoch = self.current_epoch if self.first_epoch is None else self.first_epoch
        task.announce(self.current_epoch)

    def train_dataloader(self):
        # Not shuffled: a resumed Trainer draws its first batches before it tells the sampler the epoch.
        sampler = DistributedSampler(task.dataset(), shuffle=False)
        return DataLoader(sampler.dataset, 4, sampler=sampler, num_workers=1, persistent_workers=True)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return task.optimizer(self.parameters())


trainer = lightning.Trainer(
    accelerator="cpu",
    # On GPUs the default, `auto`, counts the same variable. On CPUs it is one.
    devices=len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
    strategy=DDPStrategy(find_unused_parameters=True),
    max_epochs=task.EPOCHS,
    callbacks=[ModelCheckpoint(task.CHECKPOINTS, save_last="link")],
    logger=False,
    enable_progress_bar=False,
)
model, last = Regression(), task.CHECKPOINTS / "last.ckpt"
trainer.fit(model, ckpt_path=last if last.exists() else None)
if trainer.is_global_zero:
    task.publish(model, world_size=trainer.world_size, first_epoch=model.first_epoch)
