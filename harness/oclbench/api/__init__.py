"""Each command's work, and the Python interface: plain arguments in, data out, progress to a listener."""
