"""What release 1 stored and offered must work for good. These tests use only the public API and the command line."""
