"""What every other part may use, a file to a job."""
