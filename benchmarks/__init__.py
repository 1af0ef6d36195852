"""Speed and memory against peers. Run `python -m benchmarks --help`."""

import os

# These would hold NumPy to a slower kernel than the processor has. OpenBLAS reads them when NumPy is first imported.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
