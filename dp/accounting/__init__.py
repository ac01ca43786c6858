"""The accounting methods: each turns events into an upper bound on ε. None draws any noise."""
