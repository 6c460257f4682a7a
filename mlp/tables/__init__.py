"""Raw tables: reading and writing their files, and encoding their columns."""
