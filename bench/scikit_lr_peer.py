"""scikit-lr's instance-based PL, served to test_ibpl.py from a Python of its own.

It fits on the arrays in the given file. Then each line on stdin is answered by one prediction,
whose ranks go to a second file.
"""

import sys

import numpy as np
from sklr.neighbors import KNeighborsLabelRanker

arrays = dict(np.load(sys.argv[1]))
model = KNeighborsLabelRanker(int(arrays["k"]), model="plackett_luce", n_jobs=-1)
model.fit(arrays["X"], arrays["ranks"])
for line in sys.stdin:
    predicted = model.predict(arrays["queries"])
    if line.strip() == "save":
        np.save(sys.argv[2], predicted)
    print(flush=True)
