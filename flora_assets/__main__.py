"""`python -m flora_assets` runs the `flora` command."""

from flora_assets.cli.app import main

main()
