"""The downstream tasks, on plain points."""
