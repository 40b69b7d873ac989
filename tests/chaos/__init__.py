"""A site under load while its processes and servers are killed, and a checker of what is left."""
