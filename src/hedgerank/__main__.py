"""`python -m hedgerank`."""

from hedgerank.cli import main

main()
