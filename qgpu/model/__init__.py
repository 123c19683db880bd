"""Values and their parsers. No I/O."""
