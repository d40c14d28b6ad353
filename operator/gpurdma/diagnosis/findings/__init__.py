"""Every finding: its code, its condition, its message and its fix, in one place each."""
