"""Running an effect once: for `send`, for `run_once`, and after a crash."""
