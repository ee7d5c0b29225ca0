from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.helm import cached_chart


def test_a_chart_that_was_fetched_by_a_range_is_found_by_its_digest_with_no_request(repository, fetch, store):
    request = ChartRequest(repository.url, "shop", "1.0.0", repository.publish("1.0.0"))
    assert cached_chart(request, store) is None
    fetched = fetch(repository.url, "1.x")
    repository.requests.clear()
    assert cached_chart(request, store) == fetched and not repository.requests
    assert cached_chart(request._replace(version="2.0.0"), store) is None
    fetched.archive.write_bytes(b"damaged")
    assert cached_chart(request, store) is None
