"""The suites that score results against labelled sites."""
