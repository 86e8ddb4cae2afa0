"""Reads Ansible's settings, inventory locations, INI format, templates and vault, as Ansible does."""
