"""A suite's calls: the one path that they take, the proxy, and which stored answer each gets."""
