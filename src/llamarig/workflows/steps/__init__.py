"""The steps that several procedures share."""
