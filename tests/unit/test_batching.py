from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.plumbing.batching import batches


@given(st.lists(st.text(max_size=12)), st.integers(1, 10))
def test_batches_keep_every_item_in_order_and_within_the_limit(items, limit):
    made = list(batches(items, limit, len))
    assert [item for batch in made for item in batch] == items
    assert all(made)
    assert all(len(batch) == 1 or sum(map(len, batch)) <= limit for batch in made)
