"""`python -m trialwise` is the `trialwise` command."""

from trialwise.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
