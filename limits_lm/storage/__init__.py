"""What is kept on disk, as plain arrays and JSON, each format with a version."""
