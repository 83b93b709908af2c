"""`python -m frameclust`, which is the same as the `frameclust` command."""

import sys

from frameclust.api.cli import main

if __name__ == "__main__":
    sys.exit(main())
