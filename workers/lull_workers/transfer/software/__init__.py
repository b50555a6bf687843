"""Container images and software environments: fetched once for each user, and kept unpacked."""
