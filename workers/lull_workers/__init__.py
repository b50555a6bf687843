"""The desktop: it runs jobs, and gives way to its owner. Internal: import `lull` instead."""
