# Fine-tunes distilgpt2, and publishes the weights. On a cluster, add `image: python:3.12`.
name: finetune
team: vision
source: {path: finetune}
setup: pip install --progress-bar off -r requirements.txt
command: [python, finetune.py]  # with more GPUs or replicas: [torchrun, finetune.py]
params: {model: distilbert/distilgpt2, steps: 40}
resources: {gpu: 1, cpu: 2, memory: 8Gi}
timeout: 1h
checkpoint_interval: 1m
