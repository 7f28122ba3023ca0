"""``python -m dyad``."""

import sys

from dyad.cli import main

if __name__ == "__main__":
    sys.exit(main())
