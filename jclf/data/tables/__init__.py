"""The table reader: from a file to cells, to columns, to features and labels."""
