# Prepares data, fits it at six rates, picks the best and cleans up.
name: fit
timeout: 5m
resources: {cpu: 1, memory: 256Mi}
steps:
  prepare:
    command: seq 1 20 > "$FABRIC_OUTPUT_DIR/x.txt"
  train:
    after: prepare
    sweep: {rate: [0.0001, 0.001, 0.005], epochs: [1, 5]}
    max_parallel: 2
    command: |
      #!/usr/bin/env python3
      import json, os
      xs = [float(line) for line in open(os.environ["FABRIC_INPUT_DIR"] + "/prepare/x.txt")]
      rate, slope = float(os.environ["FABRIC_PARAM_RATE"]), 0.0
      for x in xs * int(os.environ["FABRIC_PARAM_EPOCHS"]):
          slope += rate * (3 * x - slope * x) * x
      json.dump({"loss": abs(3 - slope)}, open(os.environ["FABRIC_OUTPUT_DIR"] + "/metrics.json", "w"))
  gather:
    after: train
    command: cd "$FABRIC_INPUT_DIR" && grep -H loss train/*/metrics.json | sort -g -k2 | head -1 > "$FABRIC_OUTPUT_DIR/best.txt"
  clean-up:
    after: gather
    when: any
    command: [echo, done]
