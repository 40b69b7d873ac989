"""What runs in the background: handlers, activities, messages, the scanner and retention."""
