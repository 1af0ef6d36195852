"""The fingerprints by which a certificate knows a copy of the data sets that `compact` was designed on.

python experiments/design_landmarks.py [FASHION-MNIST MNIST CIFAR-10]

The arguments are the paths of copies, for a machine that cannot download them.
"""

import sys

import numpy as np

from skipjax.certificates.design import LANDMARKS, landmarks
from skipjax.data import DataSpec

NAMES = ("fashion-mnist", "mnist", "cifar10")


def main(paths):
    sets = [DataSpec(name=name, path=path).load() for name, path in zip(NAMES, paths or [None] * 3, strict=True)]
    found = np.unique(np.concatenate([landmarks(split.x) for data in sets for split in data.splits.values()]))
    np.save(LANDMARKS, found)
    print(f"wrote {len(found):,} fingerprints")


if __name__ == "__main__":
    main(sys.argv[1:])
