"""The built-in and named channels, and their registry. The contract is `router.channel`."""
