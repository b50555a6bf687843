"""The languages that users bring, and their meaning. Internal: import `lull` instead."""
