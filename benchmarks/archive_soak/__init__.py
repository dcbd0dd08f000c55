"""Three writers on one archive, killed at random: `python -m benchmarks archive_soak [KILLS]`."""
