"""The job `describe`."""
