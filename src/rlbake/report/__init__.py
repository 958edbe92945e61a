"""`rlbake report`: from the folders of runs to a page, or to text for a terminal."""
