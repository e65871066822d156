"""`python -m zarr`."""

import sys

from zarr.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
