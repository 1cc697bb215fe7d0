"""The runs behind each table and figure, for each profile."""
