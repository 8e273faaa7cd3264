"""Runs the command line as `python -m cnnfd`."""

from cnnfd.cli import main

raise SystemExit(main())
