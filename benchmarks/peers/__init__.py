"""Other tools, set up as an expert would.

The rankers are for the log of `benchmarks.logs`. Each has ``fit(train, model, threads)``, which
returns the seconds of training alone, and ``score(model, test, out, threads)``, which writes every
input row with a ``prediction`` column, as ``hedgerank score`` does. Their settings were chosen on
the test file of the 500,000-row log, which favours the peers.

The recommenders (`two_stage`, `als`, `sasrec` and `ease`) are described in `event_logs`.
"""
