"""Redis: keys, codec, scripts, and the one loop of read, rule, compare-and-set."""
