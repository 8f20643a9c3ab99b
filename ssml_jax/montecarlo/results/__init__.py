"""A sweep's result, and its summaries, trends, verdicts and tables."""
