import json

from stream_app.stages.messages import Report
from tests.commands import run_expecting
from tests.web.scenes import Scene
from tests.web.serving import serving


def test_a_newer_record_is_passed_on_as_json_but_not_read():
    scene, newer = Scene(), {"kind": "weights", "schema": 3, "pool": "landing", "version": 99}
    scene.board.post(Report("snapshots", "landing/weights", json.dumps(newer).encode()))
    with serving(scene) as url:
        assert "has schema 3, and this release reads 2; upgrade" in run_expecting("show", "--url", url, status=1).stderr
        assert json.loads(run_expecting("show", "--url", url, "--json").stdout.splitlines()[0]) == newer
