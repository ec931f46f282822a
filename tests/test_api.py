import mpishard as ms

RELEASED = """
    LaunchError Mesh MismatchError Schedule ShardedArray Sharding ShardingError barrier bcast empty
    from_local full load make_mesh ones plan print profile rank rank_count save set_default_mesh
    shard simulate zeros
    Network collectives
"""


def test_the_public_names_are_those_released_and_are_documented():
    assert sorted(ms.__all__) == sorted(RELEASED.split())
    assert all(getattr(ms, name).__doc__ for name in ms.__all__)
    assert not hasattr(ms, "bind")
