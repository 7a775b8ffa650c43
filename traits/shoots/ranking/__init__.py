"""Which branches of the main stem are ranked organs, and in what order."""
