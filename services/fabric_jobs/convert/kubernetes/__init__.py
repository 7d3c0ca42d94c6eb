"""Kubernetes manifests: Jobs, and the objects that configure Kueue."""
