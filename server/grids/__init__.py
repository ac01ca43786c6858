"""Flower `Grid`s, which carry messages: in one process, over the network, or on a SuperLink."""
