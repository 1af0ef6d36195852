"""Turning runs into stored results: batching, workers, locks and Slurm."""
