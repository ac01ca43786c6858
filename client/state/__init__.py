"""What a site keeps on disk: its policy, identity, peers, the studies it has seen, and its size."""
