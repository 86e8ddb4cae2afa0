"""Gets a model to a host from somewhere other than the Hub, and reads one that is named on the command line."""
