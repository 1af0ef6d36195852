"""Turning runs into stored results: batching, workers, locks and Slurm. `runner.Runner` is the way in."""
