"""The one path that every call takes: stored answers, pace, budget, the proxy and HTTP."""
