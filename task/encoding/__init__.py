"""From a record to a model's inputs: the encoding, and the releases from which it is learned."""
