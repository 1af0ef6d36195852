"""Write a text's characters as a file of tokens, so that a study draws its batches from all of the text.

python experiments/characters.py war-and-peace.txt experiments/war-and-peace.bin
"""

import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    points = np.frombuffer(Path(sys.argv[1]).read_text(encoding="utf-8-sig").encode("utf-32-le"), "<u4")
    np.unique(points, return_inverse=True)[1].astype("<u2").tofile(sys.argv[2])
