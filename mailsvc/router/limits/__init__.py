"""Limits such as `5/h`, for each recipient and channel. What is over one is folded into a digest.

A *period* starts at the first message that is counted in it. A message is counted when it is handed
to its channel, with the recipient locked, and only that check enforces the limit. Planning
also *expects* the messages that are waiting, so that it can say when a later one will really go.
The *overflow* is the digest window for what is over in one period.

    definition  how a limit is written, and the arithmetic that `decide` uses
    queries     stores the periods, and finds what is waiting
    forecast    works out the expected messages
"""
