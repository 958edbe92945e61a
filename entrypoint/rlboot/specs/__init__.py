"""Data, and every format that is stored or that another program reads."""
