"""Recipients, the rules that the application sets for them, and what they choose themselves.

    recipient, store          the `Recipient` that the router works with, and its SQL
    preferences, quiet_hours  the application's rules, and which of them applies
    own_choices               the digest, quiet hours and time zone that a recipient has chosen
    unsubscribes              a recipient's opt-outs
    overview                  what the preference page shows
    links                     signs unsubscribe links, which do not expire

The public methods are in `admin`, `batches`, `choices` and `tokens`.
"""
