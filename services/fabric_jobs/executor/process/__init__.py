"""Starts and stops a run's processes, on one machine and in a pod alike. It is kept light."""
