"""The read-only live page and the Prometheus metrics. They show nothing un-noised."""
