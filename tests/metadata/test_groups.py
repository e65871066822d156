import json
import pickle

import pytest
from support.documents import OMIT, array_v2, array_v3, as_stored, group_v3

from zarr.buffer.cpu import buffer_prototype
from zarr.errors import MetadataValidationError, NodeTypeValidationError
from zarr.metadata import ConsolidatedMetadata, GroupMetadata, parse_node
from zarr.settings import MAX_METADATA_DEPTH


def inline(members):
    return {"kind": "inline", "must_understand": False, "metadata": members}


def files(metadata):
    return {
        name: json.loads(data.to_bytes()) for name, data in metadata.to_buffer_dict(buffer_prototype).items()
    }


def test_the_files_of_a_group():
    assert files(GroupMetadata({"a": 1})) == {"zarr.json": group_v3(attributes={"a": 1})}
    assert files(GroupMetadata({"a": 1}, 2)) == {".zgroup": {"zarr_format": 2}, ".zattrs": {"a": 1}}


def test_only_format_3_has_extensions():
    optional = group_v3(note={"must_understand": False})
    assert as_stored(parse_node(optional)) == optional
    assert parse_node({"zarr_format": 2, "note": 1}) == GroupMetadata(zarr_format=2)
    with pytest.raises(MetadataValidationError, match=r"g/zarr\.json.*note"):
        parse_node(group_v3(note=1), "g")


def test_bad_groups_are_refused():
    with pytest.raises(NodeTypeValidationError):
        GroupMetadata.from_dict(array_v2())
    with pytest.raises(ValueError, match="zarr_format"):
        GroupMetadata(zarr_format=4)
    with pytest.raises(TypeError, match="attributes"):
        GroupMetadata({1: 2})


def test_consolidated_metadata_is_a_tree_that_is_stored_flat():
    document = group_v3(
        consolidated_metadata=inline({"g/a": array_v3(), "g": group_v3(consolidated_metadata=inline({}))})
    )
    below = GroupMetadata(consolidated_metadata=ConsolidatedMetadata({"a": parse_node(array_v3())}))
    built = GroupMetadata(consolidated_metadata=ConsolidatedMetadata({"g": below}))
    read = parse_node(document)
    assert read == built == pickle.loads(pickle.dumps(read))
    assert as_stored(read) == as_stored(built) == document
    assert list(read.consolidated_metadata.flattened_metadata) == ["g", "g/a"]


def test_members_can_be_replaced_and_removed():
    consolidated = ConsolidatedMetadata.from_documents({"g/a": array_v3(), "b": array_v3()})
    del consolidated.metadata["g"].consolidated_metadata.metadata["a"]
    consolidated.metadata["b"] = GroupMetadata({"x": 1})
    assert consolidated.documents == {"b": group_v3(attributes={"x": 1}), "g": group_v3(attributes=OMIT)}


def test_an_unreadable_member_hides_no_sibling_and_is_kept():
    documents = {"bad": array_v3(data_type="int33"), "good": array_v3(), "junk": 7}
    consolidated = ConsolidatedMetadata.from_documents(documents)
    members = consolidated.metadata
    assert (len(members), "bad" in members, members["good"].shape) == (3, True, (4, 6))
    assert "junk" in repr(consolidated) and consolidated.to_dict() == inline(documents)
    for name in ("bad", "junk"):
        with pytest.raises(MetadataValidationError, match=name):
            members[name]


def test_paths_that_lead_nowhere_are_passed_over():
    paths = ["a", "a/inside", "../up", "x/./y", "x//y", ""]
    assert list(ConsolidatedMetadata.from_documents(dict.fromkeys(paths, array_v3())).documents) == ["a"]
    with pytest.raises(MetadataValidationError, match="nested"):
        ConsolidatedMetadata.from_documents({"a/" * MAX_METADATA_DEPTH + "a": array_v3()})


def test_consolidated_metadata_of_another_kind_is_passed_over_if_it_may_be():
    assert parse_node(group_v3(consolidated_metadata=inline({}) | {"kind": "remote"})) == GroupMetadata()
    with pytest.raises(MetadataValidationError, match="remote"):
        parse_node(group_v3(consolidated_metadata={"kind": "remote", "metadata": {}}))


def test_zmetadata_is_read_as_it_comes_and_written_by_the_book():
    zarray, zgroup = array_v2(attributes=OMIT), {"zarr_format": 2}
    found = {
        ".zgroup": zgroup,
        "g\\a\\.zarray": json.dumps(zarray),
        "/g/a/.zattrs": {"u": "m"},
        "g/a/stats": 1,
    }
    consolidated = ConsolidatedMetadata.from_zmetadata({"metadata": found})
    assert consolidated.flattened_metadata["g/a"] == parse_node(array_v2(attributes={"u": "m"}))
    written = {".zgroup": zgroup, ".zattrs": {}, "g/.zgroup": zgroup, "g/.zattrs": {}}
    written |= {"g/a/.zarray": zarray, "g/a/.zattrs": {"u": "m"}}
    assert files(GroupMetadata(None, 2, consolidated))[".zmetadata"] == {
        "metadata": written,
        "zarr_consolidated_format": 1,
    }


@pytest.mark.parametrize("document", [{}, {"metadata": []}, {"metadata": {}, "zarr_consolidated_format": 2}])
def test_a_bad_zmetadata_is_named(document):
    with pytest.raises(MetadataValidationError, match=r"\.zmetadata"):
        ConsolidatedMetadata.from_zmetadata(document)
