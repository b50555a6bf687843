"""The server: scheduler, projections and web service. Internal: import `lull` instead."""
