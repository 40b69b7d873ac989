"""A checkout that charges only once, either immediately or after a redirect and a webhook."""
