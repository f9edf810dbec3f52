"""The figures of `GET /metrics`."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from vfl.serving.responder import Responder

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics(Collector):
    def __init__(self, responder: Responder) -> None:
        self._responder, self._registry = responder, CollectorRegistry()
        own = self._registry
        self.requests = Counter(
            "vfl_requests", "Requests to /predict, by HTTP status.", ["code"], registry=own
        )
        self.latency = Histogram(
            "vfl_request_seconds", "Time to answer them.", buckets=_SECONDS, registry=own
        )
        self.scores = Counter("vfl_scores", "Rows that were answered, by status.", ["status"], registry=own)
        ProcessCollector(registry=own)
        own.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        state = self._responder.connection
        yield InfoMetricFamily("vfl_model", "The model in use.", model_info(self._responder))
        yield CounterMetricFamily(
            "vfl_alignments", "At each connection, new file and new model.", state.alignments
        )
        links = GaugeMetricFamily("vfl_link_up", "1 while the parties are connected.", labels=["party"])
        for name in state.partners:
            links.add_metric([name], state.ready)
        yield links
        text = "The population stability index of the latest people, against training."
        scores = GaugeMetricFamily("vfl_score_drift", text)
        partners = GaugeMetricFamily(
            "vfl_partner_drift", f"{text} The largest of a partner's columns.", labels=["party"]
        )
        columns = GaugeMetricFamily("vfl_column_drift", text, labels=["party", "column"])
        for (party, column), index in state.drift.items():
            (columns if column else partners if party else scores).add_metric(
                [*filter(None, (party, column))], index
            )
        yield from (scores, partners, columns)


def model_info(responder: Responder) -> dict[str, str]:
    spec = responder.shelf.current.spec
    return {"level": spec.terms.level.name, "model": spec.terms.model, "run_id": spec.part.run_id}
