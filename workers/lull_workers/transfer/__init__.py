"""Jobs' files on a desktop that does not share them: the porter, and the janitor behind it."""
