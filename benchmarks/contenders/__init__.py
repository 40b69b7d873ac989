"""One module or package for each library, with a class for each job of `benchmarks.jobs` that it can do."""
