"""The HTTP server behind `thoughts serve`."""
