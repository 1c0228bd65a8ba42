"""The demo: five things that hedgerank does, each measured against a simulator's known truth."""
