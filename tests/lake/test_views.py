"""Opening only the views that some queries read changes no result."""

import duckdb
import pytest

from flora_assets.catalog.views import connect, view_descriptions
from tests.support.painted import write_episode


@pytest.mark.slow
def test_each_view_has_the_same_rows_when_it_is_opened_alone(label, rubric):
    write_episode("data", 0, 2)
    label("data", "--rubric", rubric)
    everything = connect("flora-lake")
    for view in view_descriptions():
        query = f'FROM "{view}" ORDER BY ALL'
        alone = connect("flora-lake", only_for=[query])
        assert alone.sql(query).fetchall() == everything.sql(query).fetchall(), view
    with pytest.raises(duckdb.CatalogException):
        connect("flora-lake", only_for=["FROM episodes"]).sql("FROM stored_clips")
