"""Every public sample file comes out whole, or fails with its cause and cure."""

import pytest

from ..conftest import DATA
from ..lasfiles import Raw, assert_nothing_lost

REFUSED = {
    "1.2-no-points.las": "promises 1,065 points",
    "1.2-with-color-clipped.las": "holds 1,064",
    "Semis_2022_0906_6665_LA93_IGN69_nok.laz": "never finished",
    "autzen_clip_4326.copc.laz": "Reproject",
    "epsg_4326.las": "Reproject",
    "spurious.las": "Reproject",
}
NOTED = {
    "mvk-thin.las": "the key wins",
    "lone-star-split-1.laz": "says degrees",
    "warsaw_small.las": "metres are assumed",
    "simple1_3.las": "outside the header's bounds",
    "classification.laz": "Many points have NaN",
    "ellipsoid-draft.copc.laz": "not COPC",
    "bad_vlr_count.las": "more VLRs",
}


@pytest.mark.parametrize("path", [pytest.param(path, id=path.name) for path in sorted(DATA.glob("**/*.la[sz]"))])
@pytest.mark.slow
def test_sample(run, real_device, path):
    report = run(path, device=real_device, features="minimal")
    if path.name in REFUSED:
        assert f"Failed: {path.name}" in str(report) and REFUSED[path.name] in report.tiles[0]["error"]
        return
    assert report.ok, report
    assert NOTED.get(path.name, "") in str(report)
    (output,) = report.outputs
    assert_nothing_lost(path, output, 7)
    assert (".copc" in output.name) == any(key[0] in (b"copc", b"entwine") for key, _, _ in Raw(output).vlrs)


@pytest.mark.parametrize(
    "name",
    [
        "pdrf9-1.5.las",
        "simple1_3.las",
        "bad-geotiff-keys.las",
        "fullwave.laz",
        "1_4_w_evlr.laz",
        "simple_with_page.copc.laz",
    ],
)
def test_the_other_format(run, data, name):
    source = data / "formats" / name
    (output,) = run(source, features="minimal", format="laz" if name.endswith("las") else "las").outputs
    assert_nothing_lost(source, output, 7)
    assert ".copc" not in output.name and not Raw(output).payloads(b"copc", 1)
