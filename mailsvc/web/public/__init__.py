"""The pages that recipients open from links in their mail."""
