"""What a user sees: progress, messages and videos."""
