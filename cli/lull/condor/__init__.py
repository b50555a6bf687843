"""HTCondor's commands: its flags, columns and messages, over the same client as `lull`."""
