"""Steps: a topic's plan of which channel is tried when, and on what condition.

`definition` reads a topic's steps, and says what one has become since a notification was accepted.
A step that waits for its `after` is a *delayed* delivery, which is in no batch yet. `job` decides
it when it comes due. `queries` loads deliveries with what their `unless` is judged by.
"""
