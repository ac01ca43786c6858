"""One run's dealings with its sites: offers, attendance, attempts, receipts and checkpoints."""
