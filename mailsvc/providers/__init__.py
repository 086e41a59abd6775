"""Email providers: the plug-in contract, SMTP, failover, rate limits and the circuit breaker.

`spec` checks a provider's settings, `registry` makes an `ActiveProvider` of each, `selector` picks
one for a message, and `calling` calls its plug-in.
"""
