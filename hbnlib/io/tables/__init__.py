"""Reading delimited text and workbooks, and writing tables."""
