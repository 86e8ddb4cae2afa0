"""One service, worked out down to its unit or Compose file. Each kind has a file of its own."""
