"""The notification router: decides who gets a notification, on which channel, and when.

A *delivery* is one notification for one recipient in one step. In order:

    notify      validates a notification, and stores it with a routing job
    routing     that job: writes the deliveries, a page of the `audience` at a time
    planning    loads what `decision` needs; `decision` answers send, digest, defer, delay or skip
    placing     puts each delivery where it waits
    steps/      decides a delayed delivery when its step comes due
    digests/    collects deliveries in a window until it closes
    dispatch/   the jobs that hand deliveries to a channel; `channel` is the channels' contract
    gate        checks each of the router's emails again before an attempt to send it
    withdrawal  drops a delivery before an attempt, if it was canceled or its `unless` holds
    status      a delivery's states, and the one function that changes them

`limits/` and `dedup` supply `decision` with what a recipient has had already. `replanning`
reschedules waiting deliveries when a preference or topic changes, and `cancel` stops them.
`records` reads what became of them. The public methods are in `notifications`, `topics`,
`recipients/`, `channels/admin` and `inbox/admin`.
"""
