"""What runs inside a job's pod. None of it has a client or a token for Kubernetes or NATS."""
