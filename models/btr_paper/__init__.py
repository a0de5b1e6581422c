"""The BTR paper's tables, and ours beside them, from one resumable command."""
