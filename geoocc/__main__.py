"""`python -m geoocc`."""

from geoocc.cli import main

if __name__ == "__main__":
    main()
