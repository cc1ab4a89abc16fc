"""What the formats of tables share: Parquet, Arrow, CSV, JSON Lines and plain text."""
