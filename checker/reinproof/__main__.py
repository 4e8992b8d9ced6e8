"""`python -m reinproof`."""

from reinproof.cli import main

if __name__ == "__main__":
    main()
