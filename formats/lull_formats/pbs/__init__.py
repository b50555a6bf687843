"""PBS accounting files, and the reports that are made from them."""
