import pytest

from lull.client.selection import Selection


@pytest.mark.parametrize(
    ("constraint", "clusters"),
    [
        ("ClusterId == 5", {5}),
        ("(clusterid =?= 5) && (ProcId == 1 || JobStatus == 2)", {5}),
        ("ClusterId == 5 && ProcId == 0 || ClusterId == 7", {5, 7}),
        ("ClusterId == 5 || JobStatus == 2", None),
        ("!(ClusterId == 5)", None),
        ("ClusterId == 5 == false", None),
        ("ClusterId != 5", None),
        ("ClusterId == 5 + 1", None),
        ("ProcId == 5", None),
    ],
)
def test_a_constraint_narrows_a_query_only_to_clusters_that_it_demands(constraint, clusters):
    within = Selection.of(["ada"], constraint).within()
    assert within == (clusters and {(number, None) for number in clusters})


def test_a_user_beside_a_cluster_widens_a_query():
    assert Selection.of([5, "6.1"]).within() == {(5, None), (6, 1)}
    assert Selection.of([5, "ada"]).within() is None
