"""A checkout that charges once: at once, or after a redirect and a webhook."""
