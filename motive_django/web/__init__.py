"""What the API and the HTML views share."""
