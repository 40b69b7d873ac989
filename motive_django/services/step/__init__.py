"""What every write passes through: the access check, the lock, the request, the commit and the mailbox."""
