"""motive_django beside its peers, interleaved on one PostgreSQL. Run `python -m benchmarks --help`."""
