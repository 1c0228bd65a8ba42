"""Typed rows, keys, periods, links and errors. Imports nothing else of hedgerank."""
