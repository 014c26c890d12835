"""Every file format that kinems reads or writes."""
