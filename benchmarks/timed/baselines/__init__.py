"""The same jobs without this package's code, as a skilled user of other tools would do them."""
