import sys

from oclbench.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
