"""`MailService`, which the API, console, command line and ingress all call, and its wiring."""
