"""From files, DataFrames and arrays to cells: formats, compression, encodings and the header."""
