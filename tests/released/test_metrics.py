"""The released metrics: their names, types, labels and buckets."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.mail import HELLO
from tests.support.released import Pins


async def test_the_metrics_keep_their_names_types_and_labels(mail, api, request):
    await mail.send_inline(**HELLO)
    pins = Pins(request)

    for family in text_string_to_metric_families((await api.get("/metrics")).text):
        # As text, since one more label makes another series, which breaks a query that joins.
        series = {
            f"{sample.name}{sorted(sample.labels.items())}": True for sample in family.samples
        }
        pins.note(family.name, {"type": family.type, "series": series})

    pins.check()
