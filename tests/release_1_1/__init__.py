"""What release 1.1 stored must work for good. These tests use only names that its manual shows."""
