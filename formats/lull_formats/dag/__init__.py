"""DAGMan's files: from their text to a graph. Every worker loads `graph`, so this loads nothing."""
