"""The Delta tables that record what is done, and their DuckDB views."""
