"""Training on a GPU beside the same machine's processor, with the default network and a wide one.

    python -m benchmarks.devices [--rows 5000000] [--threads 4]

Seconds are the training loop's, once the log has been read, after a small fit has warmed both
devices up. The AUC is on the last fifth of the generated log.
"""

import argparse
from itertools import product

import polars as pl
import torch

import hedgerank
from benchmarks import harness, logs

SHAPES = {"default": {}, "wide": {"dimension": 32, "cross_layers": 3, "hidden": [1024, 512, 256]}}
DEVICES = ("cpu", "cuda")


def main() -> None:
    """Print a row for each network and device."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--threads", type=int, default=4)
    arguments, table = parser.parse_args(), []
    log = logs.generate(arguments.rows)
    config, test = logs.config(log.train), pl.read_csv(log.test)
    for device in DEVICES:
        hedgerank.fit(config, test.head(20_000), device=device)
    for (name, shape), device in product(SHAPES.items(), DEVICES):
        model = hedgerank.fit(config | {"ranker": shape}, device=device, threads=arguments.threads)
        measured = model.evaluate(test)["tasks"].tables["metrics"].filter(slice="all")
        seconds, auc = f"{model.learned.seconds:.1f}", f"{measured['auc'].item():.4f}"
        table.append({"Network": name, "Device": device, "Seconds": seconds, "AUC": auc})
    title = f"{log.train_rows:,} rows, {arguments.threads} threads, {torch.cuda.get_device_name()}"
    harness.print_table(title, table)


if __name__ == "__main__":
    main()
