"""Speed and memory against peers. Run `python -m benchmarks --help`."""
