"""Simulated sites in one program, on the same strategy and client that a deployment uses."""
