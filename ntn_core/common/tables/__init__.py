"""One kind of table from every format: delimited text, workbooks, JSON, Parquet and frames."""
