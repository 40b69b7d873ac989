"""How each feature's time grows with its job, and a step's with the tables."""
