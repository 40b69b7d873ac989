"""A subscription that charges each month with nobody present, and hears of slow payments by webhook."""
