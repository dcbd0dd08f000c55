"""Runs the command from a checkout: `python cli.py caption photo.jpg`."""

from flb_edge.commands.main import main

if __name__ == "__main__":
    main()
