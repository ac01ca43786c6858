"""What makes a sum private: the bound on one unit, the noise, its randomness, and the masks."""
