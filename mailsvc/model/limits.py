"""The limits that callers can run into."""

#: For the routes that carry mail, templates or many recipients, and for the rest. The second is
#: above what their fields' own limits add up to, even with every character escaped.
REQUEST_BYTES = 40 * 1024 * 1024
SMALL_REQUEST_BYTES = 4 * 1024 * 1024
REQUEST_HEADER_BYTES = 64 * 1024
JSON_DEPTH = 64
JSON_VALUES = 250_000
RECIPIENTS = 100
HEADERS = 100
ATTACHMENTS = 100
TAGS = 100
SUBJECT_CHARACTERS = 2000
BATCH_MESSAGES = 100
MEMBERSHIPS = 20_000
LABEL_CHARACTERS = 256
RENDER_SECONDS = 2
RENDER_BYTES = 5 * 1024 * 1024

#: Work on more bytes than this leaves the event loop, so that other requests are not held up.
LARGE_BYTES = 256 * 1024
#: A character of a header takes as long to read or write as this many of a body.
HEADER_WEIGHT = 50
#: Work on more JSON values than this leaves the loop too.
MANY_VALUES = 5000
