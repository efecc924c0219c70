"""`bench check`: experiments on a method that expose the bugs which a plain run hides."""
