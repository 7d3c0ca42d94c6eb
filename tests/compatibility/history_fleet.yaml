pools:
  - name: a100
    nodes: 2
    usd_per_hour: 12
    topology: {rack: 2}
    machine: {cpu: 16, memory: 64Gi, disk: 500Gi, gpu: {model: A100, count: 4, memory: 80Gi}}
  - name: h100
    usd_per_hour: 5
    machine: {cpu: 8, memory: 32Gi, disk: 500Gi, gpu: {model: H100, count: 1, memory: 80Gi}}
  - name: shared
    usd_per_hour: 2
    machine:
      cpu: 8
      memory: 32Gi
      disk: 500Gi
      gpu: {model: A10, count: 1, memory: 24Gi}
      driver: "615.1"
      stack: {kubernetes: v1.28.0, containerd: 2.0.0, nri: "true", gpu-operator: v26.7.0, version-checks: "true"}
  - name: burst
    grow: {types: [g6.*], max: 2, idle: 2s}

teams:
  default: {}
  vision: {guaranteed: {gpu: 2}, limit: {gpu: 4}}
  speech: {}

policy: {grace: 5s, min_run: 1s}

cloud:
  provider: simulated
  simulated: {boot: 1s}
  catalogue:
    - {name: g6.xlarge, cpu: 4, memory: 16Gi, gpu: {model: L4, count: 1, memory: 22888Mi}, usd_per_hour: 0.805}
