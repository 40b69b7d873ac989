"""What runs a worker's jobs side by side: the dispatcher, with its shifts, leases and pools."""
