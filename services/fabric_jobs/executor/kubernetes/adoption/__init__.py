"""Queues the workloads that others create: holds them, submits them, and steers their pods."""
