"""Jobs that have no network, or folders of their own in place of the machine's."""
