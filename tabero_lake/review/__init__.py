"""The review page: a web server on loopback, and the scripts that it serves."""
