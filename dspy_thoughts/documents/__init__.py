"""Read one long input in chunks: cut it, find each value's words, and merge the chunks' partial records."""
