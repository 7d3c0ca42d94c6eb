"""Other systems' files as Fabric's: sbatch scripts, Kubernetes Jobs, SkyPilot tasks and Kueue's queues."""
