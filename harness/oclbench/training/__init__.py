"""One run: the stream, the buffer, the method and its evaluation."""
