"""The checks of Chen and Yang (2020). Each draws a picture and returns its verdicts."""
