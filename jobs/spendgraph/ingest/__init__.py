"""Sources to tables, one way: discover, read, parse, validate, commit.

stage.py takes a source through the first four, and writes nothing. commit.py does the last.
"""
