"""Fine-tune a small language model on Python's language reference, which every Python carries with it.

This is ordinary Hugging Face code. All that it knows of Fabric is four variables, so it also runs without.
"""

import json
import os
from pathlib import Path
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = os.environ.get("FABRIC_PARAM_MODEL", "distilbert/distilgpt2")
STEPS = int(os.environ.get("FABRIC_PARAM_STEPS", "40"))
CHECKPOINTS = Path(os.environ.get("FABRIC_CHECKPOINT_DIR", "checkpoints"))
OUTPUTS = Path(os.environ.get("FABRIC_OUTPUT_DIR", "outputs"))
TOKENS_PER_EXAMPLE = 64
HOLD_OUT_EVERY = 100


def examples(tokenizer) -> list[dict[str, list[int]]]:
    text = " ".join(" ".join(sorted(topics.values())).split())
    tokens = tokenizer(text, verbose=False)["input_ids"]
    starts = range(0, len(tokens) - TOKENS_PER_EXAMPLE, TOKENS_PER_EXAMPLE)
    blocks = (tokens[start : start + TOKENS_PER_EXAMPLE] for start in starts)
    return [{"input_ids": block, "labels": block} for block in blocks]


def last_checkpoint() -> str | None:
    """The Trainer writes its state last, so a folder without one was cut short."""
    finished = [state.parent for state in CHECKPOINTS.glob("checkpoint-*/trainer_state.json")]
    newest = max(finished, key=lambda folder: int(folder.name.removeprefix("checkpoint-")), default=None)
    return newest and str(newest)


def main() -> None:
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    data = examples(tokenizer)
    arguments = TrainingArguments(
        output_dir=str(CHECKPOINTS),
        max_steps=STEPS,
        per_device_train_batch_size=4,
        learning_rate=2e-4,
        save_steps=20,
        save_total_limit=2,
        logging_steps=5,
        dataloader_num_workers=1,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(MODEL),
        arguments,
        train_dataset=[each for number, each in enumerate(data) if number % HOLD_OUT_EVERY],
        eval_dataset=data[::HOLD_OUT_EVERY],
        processing_class=tokenizer,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=last_checkpoint())
    after = trainer.evaluate()["eval_loss"]

    trainer.save_model(str(OUTPUTS / "model"))
    if trainer.is_world_process_zero():
        print(f"held-out loss: {before:.2f} before, {after:.2f} after")
        (OUTPUTS / "losses.json").write_text(json.dumps({"before": before, "after": after}))


if __name__ == "__main__":
    main()
