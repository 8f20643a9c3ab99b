"""The papers' tables, figures and theorems, from the library's own functions."""
