"""The library on real tables and real curves."""
